import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from actedge.export.rewrites.agcn.folding import Affine
from actedge.export.rewrites.agcn.joint_major import TiledTemporalConv
from actedge.export.rewrites.agcn.streams import rewrite_skeleton
from support.networks import AGCN_VARIANTS, golden_agcn, tiny_agcn
from support.synthetic import relative_error, uniform
from support.traced import onnx_graph, rtx_plan, run_onnx

TARGETS = pytest.mark.parametrize("target", [None, "cpu", "gpu"])
TOLERANCE = 1e-5


def skeletons_for(streams, batch, people, frames):
    # Wide enough that the similarity moves the logits.
    return (uniform((batch, len(streams), people, frames, streams[0].config.joints, 3)) - 0.5) * 4


@torch.no_grad()
def published_logits(streams, skeletons):
    logits = []
    for stream, people in zip(streams, skeletons.unbind(1), strict=True):
        slots = people.new_zeros(len(people), stream.config.slots, *people.shape[2:])
        slots[:, : people.shape[1]] = people
        logits.append(stream(slots))
    return torch.stack(logits, dim=1)


@TARGETS
@settings(max_examples=10)
@given(
    flavour=st.sampled_from(["paper", "mmaction2"]),
    layout=st.sampled_from(["coco17", "openpose18", "ntu25"]),
    widths=st.sampled_from([(8,), (8, 8, 12), (6, 10, 10, 16)]),
    count=st.integers(1, 3),
    people_and_slots=st.sampled_from([(1, 1), (1, 2), (2, 2), (2, 3)]),
    frames=st.integers(1, 37),
    batch=st.integers(1, 3),
)
def test_equals_the_published_networks(
    target, flavour, layout, widths, count, people_and_slots, frames, batch
):
    people, slots = people_and_slots
    streams = [tiny_agcn(flavour, layout, 5, seed, slots, widths) for seed in range(count)]
    skeletons = skeletons_for(streams, batch, people, frames)
    actual = rewrite_skeleton(streams, frames, people, target)(skeletons).detach()
    assert relative_error(actual, published_logits(streams, skeletons)) < TOLERANCE


@settings(max_examples=25)
@given(frames=st.integers(1, 120), stride=st.sampled_from([1, 2]), width=st.sampled_from([3, 64]))
def test_tiled_convolution_equals_the_direct_one(frames, stride, width):
    affine = Affine(uniform((width + 1, width, 9)) - 0.5, uniform(width + 1))
    x = uniform((2 * 17, frames, width), seed=1) - 0.5
    expected = torch.conv1d(x.transpose(1, 2), *affine, stride, 4).transpose(1, 2)
    actual = TiledTemporalConv(affine, stride, frames, joints=17)(x).detach()
    assert relative_error(actual, expected) < TOLERANCE


@TARGETS
def test_streams_of_different_shapes(target):
    streams = [tiny_agcn("paper", widths=(8, 12)), tiny_agcn("mmaction2", slots=1)]
    skeletons = skeletons_for(streams, 2, 1, 11)
    actual = rewrite_skeleton(streams, 11, 1, target)(skeletons).detach()
    assert relative_error(actual, published_logits(streams, skeletons)) < TOLERANCE


@TARGETS
@pytest.mark.parametrize("flavour", ["paper", "mmaction2"])
def test_onnx_graph_takes_any_batch(target, flavour):
    streams = [tiny_agcn(flavour, seed=seed, widths=(8, 8, 16)) for seed in range(2)]
    skeletons = skeletons_for(streams, 3, 1, 13)
    graph = onnx_graph(rewrite_skeleton(streams, 13, 1, target), skeletons[:1])
    [actual] = run_onnx(graph, skeletons)
    assert relative_error(actual, published_logits(streams, skeletons)) < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("variant", AGCN_VARIANTS)
def test_full_size_networks(test_data, variant, target):
    streams = [golden_agcn(test_data, variant)]
    skeletons = skeletons_for(streams, 2, 1, 100)
    graph = onnx_graph(rewrite_skeleton(streams, 100, 1, target), skeletons[:1])
    [actual] = run_onnx(graph, skeletons)
    assert relative_error(actual, published_logits(streams, skeletons)) < TOLERANCE


@torch.no_grad()
def test_gpu_form_holds_in_fp16():
    streams = [tiny_agcn("paper", widths=(16, 16))]
    unit = streams[0].blocks[1].graph
    for conv in (*unit.conv_a, *unit.conv_b):
        conv.bias.fill_(8)  # The undivided sum is then about 4 * 300 * 64, past FP16's 65504.
    skeletons = skeletons_for(streams, 1, 1, 300)
    actual = rewrite_skeleton(streams, 300, 1, "gpu").half()(skeletons.half())
    assert relative_error(actual, published_logits(streams, skeletons)) < 0.01


@TARGETS
def test_the_given_network_is_left_alone(target):
    network = tiny_agcn().train()
    before = copy.deepcopy(network.state_dict())
    rewrite_skeleton([network], 9, 1, target).double()
    assert network.training
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


def test_impossible_requests_are_refused():
    with pytest.raises(ValueError, match="1 to 2 people at once, not 3"):
        rewrite_skeleton([tiny_agcn()], 9, 3, "cpu")
    with pytest.raises(ValueError, match="coco17 with 6 classes, coco17 with 7 classes"):
        rewrite_skeleton([tiny_agcn(), tiny_agcn(classes=7)], 9, 1, "cpu")


@pytest.mark.rtx
@pytest.mark.parametrize("target", [None, "gpu"])
@pytest.mark.parametrize("flavour", ["paper", "mmaction2"])
def test_tensorrt_builds_it(target, flavour, tmp_path):
    streams = [tiny_agcn(flavour, seed=seed, widths=(8, 16)) for seed in range(2)]
    module = rewrite_skeleton(streams, 13, 1, target)
    assert rtx_plan(module, skeletons_for(streams, 1, 1, 13), tmp_path / "skeleton.onnx")
