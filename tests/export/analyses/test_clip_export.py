import hashlib

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from actedge.calib import collect_statistics, lint, plan_fp16, plan_int8, realise
from actedge.calib.graph import run
from actedge.engines import Graph
from actedge.export import load_recipe
from actedge.export.recipe.weights import read_labels
from actedge.export.rewrites.c3d import rewrite_c3d
from actedge.export.stages.clips import load, load_c3d, normaliser
from actedge.runtime import ActedgeError
from support.c3d import recipe_for, tiny_c3d
from support.rtx import build_with_rtx
from support.synthetic import relative_error, uniform


def clips(count, size_hw=(32, 32)):
    return np.random.default_rng(0).integers(0, 256, (count, 16, *size_hw, 3), np.uint8)


def table_for(network, folder, *settings):
    return recipe_for(network, folder, *settings).analyses["clips"]


@pytest.mark.parametrize("pool5", ["padded", "caffe"])
@pytest.mark.parametrize("widths", [(4, 4, 8, 8, 8), (8, 8, 32, 32, 8), (32, 32, 8, 32, 32)])
@torch.no_grad()
def test_the_rewrite_is_exact(widths, pool5):
    network, x = tiny_c3d(3, widths, (16, 48), pool5), uniform((2, 3, 16, 16, 48)) - 0.5
    for ours, theirs in zip(rewrite_c3d(network, "cpu")(x), network(x), strict=True):
        assert relative_error(ours, theirs) < 2e-5


@pytest.mark.parametrize(("target", "classes", "has_svm"), [("cpu", 3, True), ("gpu", 0, False)])
def test_onnx_agrees_with_pytorch(target, classes, has_svm, tmp_path):
    network = tiny_c3d(classes, (32, 32, 16, 16, 16), (16, 48), has_svm=has_svm)
    table = table_for(network, tmp_path, "clips.size_hw=[16, 48]", "clips.pool5=caffe")
    exportable, samples = load(table)[1]["clips"], clips(2, (16, 48))
    expected, outputs = (
        exportable.reference(samples),
        run(exportable.graphs(target).network, {"input": samples}),
    )
    assert ("scores" in outputs) == bool(classes)
    for name, values in expected.items():
        assert relative_error(outputs[name], values) < 1e-4, name


def test_pixels_are_prepared_as_by_the_code_that_wrote_the_checkpoint(tmp_path):
    tensors = tiny_c3d(0, size_hw=(112, 112)).state_dict()
    as_mmaction = {k.replace(".", ".conv.") if "conv" in k else k: t for k, t in tensors.items()}
    clip = torch.from_numpy(clips(1))
    rgb = clip.float().permute(0, 4, 1, 2, 3)
    for layout, scale_to, pixels, mean in [
        (tensors, (128, 171), rgb.flip(1), (90, 98, 102)),
        (as_mmaction, 128, rgb, (104, 117, 128)),
    ]:
        save_file(layout, path := tmp_path / f"{scale_to}.safetensors")
        _, table = load_c3d(load_recipe("c3d", [f"clips.weights={path}"]).analyses["clips"])
        assert table.scale_to == scale_to
        assert torch.equal(normaliser(table)(clip), pixels - torch.tensor(mean).view(3, 1, 1, 1))


def test_the_fingerprint_follows_the_descriptor_and_not_the_classifier(tmp_path):
    def fingerprint(network, *settings):
        return load(table_for(network, tmp_path, *settings))[0].settings["fingerprint"]

    usual, other = fingerprint(tiny_c3d()), tiny_c3d()
    other.fc6.bias.data += 1
    assert usual == fingerprint(tiny_c3d(5, has_svm=True), "clips.rate_hz=25.0")
    assert usual not in (fingerprint(other), fingerprint(tiny_c3d(), "clips.rate_hz=10"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("clips.size_hw=[40, 32]", "multiples of 16"),
        ("clips.size_hw=[64, 64]", "reads 1 positions"),
        ("clips.scale_to=3", "clips"),
        ("clips.stride=17", "stride"),
        ("clips.labels=['a']", "has 3 classes"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(setting, message, tmp_path):
    with pytest.raises(ActedgeError, match=message):
        load(table_for(tiny_c3d(), tmp_path, setting))


def test_ucf101s_labels_are_in_mmaction2s_order():
    labels = read_labels(load_recipe("c3d-ucf101").analyses["clips"].labels, 101, "clips")
    assert labels == sorted(labels, key=str.casefold)
    assert labels[34:36] == ["Hammering", "HammerThrow"]
    assert set(read_labels("ucf24", 24, "detector")) < set(labels)


@pytest.mark.rtx
@pytest.mark.parametrize(("precision", "planner"), [("fp16", plan_fp16), ("int8", plan_int8)])
def test_tensorrt_builds_it(precision, planner, tmp_path):
    network = tiny_c3d(3, (16, 32, 32, 32, 32), (48, 48), has_svm=True)
    exportable = load(table_for(network, tmp_path, "clips.size_hw=[48, 48]"))[1]["clips"]
    graph = exportable.graphs("gpu").network
    plan = planner(graph, collect_statistics(graph, [{"input": clips(1, (48, 48))}]))
    assert len(plan.int8) == (7 if precision == "int8" else 0)
    assert lint(realise(graph, plan, "tensorrt8").model, "tensorrt8") == []
    data = realise(graph, plan, "tensorrt").model.SerializeToString()
    (path := tmp_path / "c3d.onnx").write_bytes(data)
    shapes = {"input": [(batch, 16, 48, 48, 3) for batch in (1, 1, 8)]}
    assert build_with_rtx(Graph(path, hashlib.sha256(data).hexdigest(), precision, shapes))
