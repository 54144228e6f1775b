import re

import numpy as np
import pytest
import torch

from actedge.export import export_bundle, exportable, load_recipe
from actedge.runtime import ActedgeError, Bundle, Pipeline
from actedge.runtime.preprocess.host import crop_people, crop_regions
from actedge.runtime.video import ArraySource
from actedge.scenes import Scene
from support.checkpoints import save_official
from support.networks import tiny_agcn, tiny_rtmpose
from support.recipes import write_recipe
from support.rtx import build_with_rtx
from support.scenes import scene_source

STARTER_JOINT = load_recipe("starter").skeleton.weights["joint"]
POSE_ONLY = '[pose]\nweights = "net.pth"\n'


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def pose_recipe(tmp_path):
    save_official(tiny_rtmpose(), tmp_path / "net.pth")
    return write_recipe(tmp_path, POSE_ONLY)


def test_with_no_footage_the_export_is_fp16(starter_bundle):
    for model in Bundle(starter_bundle).manifest.models.values():
        precisions = {variant.dialect: variant.network.precision for variant in model.variants}
        assert precisions == {"onnxruntime": "fp32", "tensorrt8": "fp16", "tensorrt": "fp16"}


@pytest.mark.slow
def test_an_int8_bundle_holds_fp16_only_to_fall_back_on(starter_int8_bundle):
    for model in Bundle(starter_int8_bundle).manifest.models.values():
        assert {variant.network.precision for variant in model.variants} == {"int8"}
        precisions = {variant.dialect: variant.network.precision for variant in model.fallbacks}
        assert precisions == {"onnxruntime": "fp32", "tensorrt8": "fp16", "tensorrt": "fp16"}


@pytest.mark.rtx
@pytest.mark.parametrize(
    "precision", ["fp32", "fp16", pytest.param("int8", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_tensorrt_builds_every_graph_of_the_starter(request, tmp_path, precision):
    if precision == "fp32":
        folder = export_bundle("starter", tmp_path / "bundle", precision="fp32").bundle
    else:
        folder = request.getfixturevalue(
            "starter_int8_bundle" if precision == "int8" else "starter_bundle"
        )
    bundle = Bundle(folder)
    variants = [
        v for m in bundle.manifest.models.values() for v in m.variants if v.dialect == "tensorrt"
    ]
    assert [variant.network.precision for variant in variants] == [precision] * 3
    graphs = [
        graph for variant in variants for graph in (variant.network, variant.history) if graph
    ]
    for graph in [*graphs, *bundle.manifest.imaging.values()]:
        assert build_with_rtx(bundle.graph(graph))


def test_a_graph_that_differs_from_its_checkpoint_fails_and_the_old_bundle_stays(
    pose_recipe, tmp_path, monkeypatch
):
    bundle = export_bundle(pose_recipe, tmp_path / "bundle").bundle
    before, trace = contents(bundle), exportable.trace

    def trace_wrongly(*arguments):
        graph = trace(*arguments)
        next(node for node in graph.graph.node if node.op_type == "Sigmoid").op_type = "Tanh"
        return graph

    monkeypatch.setattr(exportable, "trace", trace_wrongly)
    with pytest.raises(ActedgeError, match="pose stage failed its parity check in FP32"):
        export_bundle(pose_recipe, bundle)
    assert contents(bundle) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bundle", "net.pth", "recipe.toml"]


def test_a_bundle_is_replaced_but_other_files_are_never_lost(pose_recipe, tmp_path):
    bundle = export_bundle(pose_recipe, tmp_path / "bundle").bundle
    export_bundle(pose_recipe, bundle, precision="fp32")
    assert not list(bundle.glob("*fp16*"))
    (bundle / "notes.txt").write_text("mine")
    before = contents(bundle)
    for target, message in ((bundle, "holds notes.txt"), (pose_recipe, "it is a file")):
        with pytest.raises(ActedgeError, match=message):
            export_bundle(pose_recipe, target)
    assert contents(bundle) == before


def test_weights_that_overflow_fp16_are_held_in_fp32(tmp_path):
    network = tiny_rtmpose()
    with torch.no_grad():
        network.head.final_layer.weight *= 1e5
    save_official(network, tmp_path / "net.pth")
    (stage,) = export_bundle(write_recipe(tmp_path, POSE_ONLY), tmp_path / "bundle").stages
    assert stage.precision == "fp16"
    assert stage.fp32_nodes["values outside FP16's safe range"]
    assert stage.raw_error < 0.02


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("pose.weights=net.pth", "is a 2s-AGCN checkpoint, but the pose stage needs RTMPose"),
        ("pose.weights=absent.pth", "absent.pth does not exist"),
        ("pose.weights=recipe.toml", "recipe.toml"),
        (
            f"skeleton.weights={{joint='{STARTER_JOINT}', bone='net.pth'}}",
            "streams differ in layout",
        ),
        ("detector.labels=ava", "has 6 classes, but the recipe lists 80"),
        ("detector.size_hw=[100, 100]", "multiples of 32"),
        (
            "skeleton.label_map.fall=fal",
            "`fal`, which is not a detector label. Did you mean `fall`",
        ),
        ("precision=int8", "INT8 is calibrated on your own footage"),
    ],
)
def test_a_wrong_checkpoint_or_setting_is_named(tmp_path, monkeypatch, setting, message):
    monkeypatch.chdir(tmp_path)
    save_official(tiny_agcn(layout="ntu25"), tmp_path / "net.pth")
    write_recipe(tmp_path, "")
    with pytest.raises(ActedgeError, match=message):
        export_bundle(load_recipe("starter", [setting]), "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (Scene(0, duration_s=1.5), "too little footage"),
        (Scene(0, duration_s=4, people=0), "too few people"),
    ],
)
def test_unfit_footage_is_refused(tmp_path, scene, message):
    recipe = load_recipe("starter", ["pose=false", "skeleton=false"])
    with pytest.raises(ActedgeError, match=message):
        export_bundle(recipe, tmp_path / "bundle", calibration=[scene_source(scene)])


@pytest.mark.parametrize(
    ("flavour", "layout", "joints"), [("paper", "ntu25", 25), ("paper", "openpose18", 17)]
)
def test_a_skeleton_network_alone_runs_on_keypoint_files(
    tmp_path, scene_clip, flavour, layout, joints
):
    save_official(tiny_agcn(flavour, layout), tmp_path / "net.pth")
    recipe = write_recipe(
        tmp_path, '[skeleton]\nweights.joint = "net.pth"\nframes = 20\nmin_score = 0'
    )
    keypoints = np.random.default_rng(0).uniform(0.4, 1, (40, joints, 3))
    np.savez(tmp_path / "clip.npz", keypoints=keypoints, fps=30, image_hw=(1, 1))
    np.savez(tmp_path / "wrong.npz", keypoints=keypoints[:, :13], fps=30, image_hw=(1, 1))
    with Pipeline(export_bundle(recipe, tmp_path / "bundle").bundle, "onnxruntime") as pipeline:
        totals = [result.people.actions.sum() for result in pipeline.run(tmp_path / "clip.npz")]
        assert totals == pytest.approx([0] * 21 + [1] * 19, abs=1e-5)
        for source, message in (
            (scene_clip, "takes keypoint files"),
            (tmp_path / "wrong.npz", "13 joints"),
        ):
            with pytest.raises(ActedgeError, match=message):
                pipeline.run(source)


@pytest.mark.slow
def test_auto_offers_both_precisions_and_reports_user_text_as_text(tmp_path):
    hostile = "<img src=x onerror=alert(1)>"
    recipe = load_recipe(
        "starter",
        ["detector=false", "skeleton=false", f"name={hostile}", "budget.people_matched=0.8"],
    )
    scenes = [Scene(seed, duration_s=3, size_hw=(180, 320), people=1) for seed in range(3)]
    footage = [close_up(scene, f"{hostile}{scene.seed}") for scene in scenes]
    bundle = export_bundle(recipe, tmp_path / "bundle", calibration=footage).bundle
    variants = Bundle(bundle).manifest.models["pose"].variants
    assert [v.network.precision for v in variants if v.dialect == "tensorrt"] == ["int8", "fp16"]
    assert hostile not in (bundle / "report.html").read_text()
    page = (tmp_path / "bundle-report.html").read_text()
    assert hostile not in page
    assert "&lt;img src=x" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


def close_up(scene, name):
    """The scene cropped to its one figure, which is what a pose network alone expects."""

    def frames():
        for time_s in scene.times(10):
            region = crop_regions(scene.truth(time_s).boxes_xyxy, (96, 96), 1.05)
            yield time_s, crop_people(scene.render(time_s), region, (96, 96))[0]

    return ArraySource(name, frames)
