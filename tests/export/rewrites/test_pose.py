import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from actedge.export.rewrites.rtmpose import MergedCspLayer, rewrite_pose
from actedge.models.rtmpose import CspLayer, PyramidPooling
from actedge.models.yowov2_layers import Sppf
from support.networks import golden_rtmpose, tiny_rtmpose
from support.synthetic import fill_weights, relative_error, uniform
from support.traced import onnx_graph, rtx_plan, run_onnx

TARGETS = pytest.mark.parametrize("target", [None, "cpu", "gpu"])
TOLERANCE = 1e-5
WIDTHS = (8, 12, 96, 16, 100)


def chained(pooling):
    return Sppf(pooling.conv1, pooling.conv2)


# For each rewrite, the original on 6 channels.
PARTS = {chained: PyramidPooling(6), MergedCspLayer: CspLayer(6, 2, shortcuts=True)}


@torch.no_grad()
def assert_same_outputs(actual, network, crops):
    for output, expected in zip(actual, network(crops), strict=True):
        assert relative_error(output, expected) < TOLERANCE


@pytest.mark.parametrize("rewrite", PARTS)
@settings(max_examples=20)
@given(height=st.integers(1, 19), width=st.integers(1, 19), batch=st.integers(1, 3))
def test_each_rewrite_equals_its_original(rewrite, height, width, batch):
    part = PARTS[rewrite]
    x = uniform((batch, 6, height, width)) - 0.5
    expected = fill_weights(part)(x).detach()
    assert relative_error(rewrite(part)(x).detach(), expected) < TOLERANCE


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@settings(max_examples=5)
@given(
    size_hw=st.tuples(st.integers(33, 130), st.integers(33, 100)),
    joints=st.integers(1, 26),
    batch=st.integers(1, 3),
)
def test_equals_the_published_network(target, size_hw, joints, batch):
    network, crops = tiny_rtmpose(size_hw, joints, WIDTHS), uniform((batch, 3, *size_hw))
    with torch.no_grad():
        assert_same_outputs(rewrite_pose(network, target)(crops), network, crops)


@TARGETS
def test_onnx_graph_takes_any_batch(target):
    network, crops = tiny_rtmpose((75, 50), widths=WIDTHS), uniform((3, 3, 75, 50))
    graph = onnx_graph(rewrite_pose(network, target), crops[:1])
    assert_same_outputs(run_onnx(graph, crops), network, crops)


@pytest.mark.slow
@TARGETS
@pytest.mark.parametrize("size", "tsm")
def test_full_size_networks(test_data, size, target):
    network, crops = golden_rtmpose(test_data, size), uniform((2, 3, 256, 192))
    graph = onnx_graph(rewrite_pose(network, target), crops[:1])
    assert_same_outputs(run_onnx(graph, crops), network, crops)


@TARGETS
def test_the_given_network_is_left_alone(target):
    network = tiny_rtmpose(widths=WIDTHS).train()
    before = copy.deepcopy(network.state_dict())
    rewrite_pose(network, target).double()
    assert network.training
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.rtx
@pytest.mark.parametrize("target", [None, "gpu"])
def test_tensorrt_builds_it(target, tmp_path):
    module = rewrite_pose(tiny_rtmpose(), target)
    assert rtx_plan(module, uniform((1, 3, 64, 48)), tmp_path / "pose.onnx")
