"""YOWO's other backbones and its ablations, from a recipe to a bundle."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from actedge.common.files import sha256_of
from actedge.engines import Graph
from actedge.evaluate.parity.stages import raw_error
from actedge.export import export_bundle, load_recipe
from actedge.export.stages.table import load_stages
from actedge.runtime import ActedgeError, Pipeline
from actedge.runtime.bundle.selfcheck import output_error
from actedge.runtime.video import ArraySource
from support.checkpoints import save_official
from support.recipes import write_recipe
from support.rtx import build_with_rtx
from support.synthetic import uniform
from support.yowo import tiny_yowo, tiny_yowov2, with_measured_norms

RECIPE = """
[detector]
weights = "net.pth"
size_hw = [64, 96]
clip_frames = 8
anchors = [[1, 1], [1, 2], [2, 1], [2, 2], [1, 3]]
"""
CASES = {
    "resnet18": ("resnet18", ""),
    "resnet50, 3D only": ("resnet50", 'branches = "3d"'),
    "mobilenet, no attention": ("mobilenet", "attention = false"),
    "mobilenetv2": ("mobilenetv2", ""),
    "shufflenet": ("shufflenet", ""),
    "shufflenetv2": ("shufflenetv2", ""),
    "2D only": ("resnext", 'branches = "2d"'),
}


def recipe_for(network, folder, keys):
    save_official(network, folder / "net.pth")
    return load_recipe(write_recipe(folder, RECIPE + keys))


@pytest.fixture(scope="module", params=CASES)
def detector(request, tmp_path_factory):
    """The exportable network, and its graphs by target."""
    backbone, keys = CASES[request.param]
    network = tiny_yowo(backbone=backbone)
    with_measured_norms(network.backbone_3d, uniform((2, 3, 8, 64, 96)))
    recipe = recipe_for(network, tmp_path_factory.mktemp("variation"), keys)
    exportable = load_stages(recipe).networks["detector"]
    return exportable, cache(exportable.graphs)


@pytest.mark.slow
@pytest.mark.parametrize("target", [None, "cpu", "gpu"])
def test_onnx_gives_what_pytorch_gives(detector, target):
    exportable, graphs = detector
    clips = np.random.default_rng(0).integers(0, 256, (2, 8, 64, 96, 3), np.uint8)
    samples = clips if graphs(target).history else clips[:, 0]
    model = replace(graphs(target).model(), max_batch=2)
    expected = exportable.reference(samples)
    assert output_error("raw", *expected["raw"]) > 1e-3
    assert raw_error(expected, model.evaluate(samples)) < 1e-4


@pytest.mark.slow
@pytest.mark.rtx
def test_tensorrt_builds_it(detector, tmp_path):
    graphs = detector[1]("gpu")
    batches = {n: [(k, *s.shape[1:]) for k in (1, 1, 8)] for n, s in graphs.input_specs.items()}
    for index, (model, shapes) in enumerate([(graphs.network, batches), (graphs.history, {})]):
        if model:
            path = tmp_path / f"{index}.onnx"
            path.write_bytes(model.SerializeToString())
            assert build_with_rtx(Graph(path, sha256_of(path), shapes=shapes))


@pytest.mark.slow
@pytest.mark.parametrize("branches", ["2d", "3d"])
def test_a_single_branch_becomes_a_bundle_that_runs(tmp_path, branches):
    recipe = recipe_for(tiny_yowo(), tmp_path, f'branches = "{branches}"')
    summary = export_bundle(recipe, tmp_path / "bundle")
    frames = [(index / 30, np.full((48, 64, 3), index, np.uint8)) for index in range(3)]
    with Pipeline(summary.bundle, "onnxruntime", threads=1) as pipeline:
        assert len(list(pipeline.run(ArraySource("grey", frames)))) == 3


@pytest.mark.parametrize(
    ("network", "keys", "cause"),
    [
        (tiny_yowo(), 'backbone_3d = "shufflenet_2x"', "no weights for this recipe's backbone_3d"),
        (tiny_yowo(), 'backbone_3d = "resnet19"', "none of resnext101, resnet18"),
        (tiny_yowo(), 'branches = "2d"\nbackbone_3d = "resnet18"', "has no 3D backbone"),
        (tiny_yowo(has_attention=False), "", "set detector.attention = false"),
        (tiny_yowov2(), "attention = false", "for the original YOWO"),
    ],
    ids=["untrained", "mistyped", "at odds", "attention missing", "YOWOv2"],
)
def test_nothing_untrained_or_ignored_is_exported(tmp_path, network, keys, cause):
    with pytest.raises(ActedgeError, match=cause):
        load_stages(recipe_for(network, tmp_path, keys))


@pytest.mark.parametrize(("trained_whole", "warnings"), [(True, 1), (False, 0)])
def test_removing_a_trained_part_is_warned_of(tmp_path, caplog, trained_whole, warnings):
    network = tiny_yowo(has_image_branch=trained_whole)
    load_stages(recipe_for(network, tmp_path, 'branches = "3d"'))
    assert caplog.text.count("until it is fine-tuned") == warnings
