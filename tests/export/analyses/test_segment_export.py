import numpy as np
import pytest
import torch

from actedge.evaluate.parity.stages import raw_error
from actedge.export import load_recipe
from actedge.export.stages.segments import load
from actedge.runtime import ActedgeError
from actedge.runtime.analyses.segments.analyser import BACKBONE, HEAD, SegmentAnalyser
from actedge.runtime.analyses.segments.candidates import decode, pyramid, soft_nms
from actedge.runtime.analyses.segments.settings import Suppression
from actedge.runtime.bundle.model import samples_of
from actedge.train.tasks.segments.task import prepare
from support.segments import tiny_detector, write_recipe


def table_of(folder, network, *settings):
    return load_recipe(write_recipe(folder, network), settings).analyses["segments"]


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 32, 32, 3), np.uint8)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    analysis, networks = load(table_of(tmp_path_factory.mktemp("segments"), tiny_detector()))
    return analysis, networks, {role: n.graphs("cpu").model() for role, n in networks.items()}


@pytest.mark.parametrize("target", ["cpu", None])
def test_the_backbones_graph_equals_pytorch(exported, target):
    backbone, snippets = exported[1][BACKBONE], noise(3, 4)
    model = exported[2][BACKBONE] if target else backbone.graphs(None).model()
    found = model.run([{"input": snippets}])
    assert raw_error(backbone.reference(snippets), found) < 1e-5


def test_the_heads_graph_equals_pytorch_with_and_without_padding(exported):
    mask = (np.arange(8) < np.array([8, 3, 1])[:, None, None]).astype(np.float32)
    features = np.random.default_rng(0).random((3, 64, 8), np.float32) * mask
    samples = samples_of({"features": features, "mask": mask})
    assert (
        raw_error(exported[1][HEAD].reference(samples), exported[2][HEAD].evaluate(samples)) < 1e-5
    )


@pytest.mark.parametrize("ticks", [1, 22, 32])
def test_the_analyser_equals_the_method_on_the_whole_video(exported, ticks):
    frames, steps = noise(ticks), -(-ticks // 4)
    analyser = SegmentAnalyser(exported[0], exported[2], live=False)
    spans = [span for frame in frames for span in analyser.add(frame)] + analyser.finish()

    network, mask = tiny_detector(), (torch.arange(8) < steps).float()[None, None]
    padded = torch.from_numpy(frames[np.arange(4 * steps).clip(max=ticks - 1)])
    with torch.no_grad():
        logits, offsets = network(network.encode(prepare(padded, "rgb"), mask), mask)
    valid = pyramid(8, 2)[0] < steps
    points = (each[valid] for each in (logits[0].numpy(), offsets[0].numpy(), *pyramid(8, 2)))
    kept, _ = soft_nms(decode(*points, 0.001), Suppression(), 0.3)
    expected = np.column_stack([kept.scores, (kept.bounds * 4 + 2).clip(0, ticks), kept.labels])
    expected = expected[expected[:, 1] < expected[:, 2]]
    spans.sort(key=lambda span: -span.score)
    found = [(s.score, s.start_tick, s.end_tick, s.label == "close") for s in spans]
    assert found or ticks == 1
    np.testing.assert_allclose(np.reshape(found, (-1, 4)), expected, atol=1e-3)


@pytest.mark.parametrize("modality", ["gradient", "flow"])
def test_a_teacher_is_never_exported(tmp_path, modality):
    with pytest.raises(ActedgeError, match="is a motion teacher"):
        load(table_of(tmp_path, tiny_detector(None, modality)))


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("window_steps=10", "multiple of 4"), ("scale_to=3", ">= 16"), ("nms.sigma=0", "sigma")],
)
def test_bad_settings_are_named(tmp_path, setting, cause):
    with pytest.raises(ActedgeError, match=cause):
        table_of(tmp_path, tiny_detector(), f"segments.{setting}")
