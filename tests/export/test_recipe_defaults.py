import argparse
import dataclasses
from pathlib import Path

import onnx
import pytest
import safetensors.torch
import torch
from msgspec.structs import replace

from actedge.cli.export import default_output
from actedge.export import load_recipe
from actedge.export.recipe.defaults import fitted_to_weights
from actedge.export.stages.table import load_stages
from actedge.export.tracing import trace_raw
from actedge.models.loading import load_network
from actedge.models.yowov2 import YowoV2
from support.checkpoints import save_container, save_official
from support.networks import tiny_agcn, tiny_rtmpose
from support.recipes import write_recipe
from support.yowo import tiny_yowo, tiny_yowov2

STARTER = load_recipe("starter")
DETECTOR = '[detector]\nweights = "net.pth"\n'


def fitted(folder, text, *settings):
    return fitted_to_weights(load_recipe(write_recipe(folder, text), settings))


def save_yowov2(folder, **arguments):
    contents = {"model": tiny_yowov2().state_dict(), "args": argparse.Namespace(**arguments)}
    save_container(contents, folder / "net.pth")


def test_the_clip_length_and_the_kind_of_labels_are_those_that_yowov2_records(tmp_path):
    save_yowov2(tmp_path, len_clip=8, dataset="ava_v2.2")
    stages = load_stages(load_recipe(write_recipe(tmp_path, DETECTOR)))
    assert stages.networks["detector"].clip_frames == 8
    assert fitted(tmp_path, DETECTOR).detector.multi_label


def test_a_stated_clip_length_stands_but_not_silently(tmp_path, caplog):
    save_yowov2(tmp_path, len_clip=8)
    assert fitted(tmp_path, DETECTOR + "clip_frames = 8").detector.clip_frames == 8
    assert "trained with" not in caplog.text
    assert fitted(tmp_path, DETECTOR + "clip_frames = 16").detector.clip_frames == 16
    assert "trained with detector.clip_frames = 8, but the recipe's 16" in caplog.text


@pytest.mark.parametrize("base", ["paper", "paper-ava", "ava"])
@pytest.mark.parametrize(
    ("name", "frames"),
    [
        ("yowo_ava_32f_s1_best_ap_01905.pth", 32),
        ("yowo_ucf101-24_16f_best.pth", 16),
        ("yowo_v2_nano_ava_k32.pth", 32),
        ("run_a32f_k8.pth", 16),
    ],
)
def test_the_clip_length_in_a_name_beats_a_built_in_recipe_s(tmp_path, base, name, frames):
    path = save_official(tiny_yowo(), tmp_path / name)
    recipe = load_recipe(base, [f"detector.weights={path}", "pose=false", "skeleton=false"])
    assert fitted_to_weights(recipe).detector.clip_frames == frames


def test_an_openmmlab_config_gives_the_pixels_the_padding_and_the_window(tmp_path, caplog):
    configs = {
        "pose": "model = dict(data_preprocessor=dict(mean=[1, 2, 3], std=[4, 5, 6], "
        "type='PoseDataPreprocessor'))\nsteps = [dict(padding=1.5, type='GetBBoxCenterScale')]",
        "bone": "steps = [dict(feats=['b'], type='GenSkeFeat', other=unknown()), "
        "dict(clip_len=48, type='UniformSampleFrames')]",
    }
    for name, network in (("pose", tiny_rtmpose()), ("bone", tiny_agcn())):
        contents = {"state_dict": network.state_dict(), "meta": {"cfg": configs[name]}}
        save_container(contents, tmp_path / f"{name}.pth")
    recipe = fitted(tmp_path, 'pose.weights = "pose.pth"\nskeleton.weights.joint = "bone.pth"')
    assert (recipe.pose.input.channels, recipe.pose.input.std) == ("bgr", (4, 5, 6))
    assert (recipe.pose.padding, recipe.skeleton.frames) == (1.5, 48)
    assert "bone.pth was trained on the bone stream" in caplog.text


def test_an_onnx_file_in_the_starter_s_place_has_its_own_size(tmp_path):
    cells = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d((2, 4)), torch.nn.Flatten())
    yolox = torch.nn.Sequential(cells, torch.nn.Linear(24, 84 * 6), torch.nn.Unflatten(1, (84, 6)))
    graph = trace_raw(yolox, {"images": torch.zeros(1, 3, 64, 64)}, ["output"])
    onnx.save(graph, tmp_path / "net.onnx")
    text = 'extends = "starter"\ndetector.convention = "yolox"\n'
    for recipe in (
        load_recipe(write_recipe(tmp_path, text + 'detector.weights = "net.onnx"')),
        load_recipe(write_recipe(tmp_path, text), [f"detector.weights={tmp_path / 'net.onnx'}"]),
    ):
        assert load_stages(recipe).manifest.detector.size_hw == (64, 64)


def test_other_people_s_networks_inherit_nothing_that_describes_the_starter(tmp_path, caplog):
    save_official(tiny_yowov2(), tmp_path / "net.pth")
    save_official(tiny_agcn(), tmp_path / "joint.pth")
    text = f'extends = "starter"\nskeleton.weights.joint = "joint.pth"\n{DETECTOR}'
    manifest = load_stages(load_recipe(write_recipe(tmp_path, text))).manifest
    detector, skeleton = manifest.detector, manifest.skeleton
    assert (detector.size_hw, detector.labels[0]) == ((224, 224), "detector class 0")
    assert (skeleton.input.convention, skeleton.input.streams) == ("mmaction2", ["joint"])
    assert (skeleton.frames, skeleton.window_s, detector.threshold) == (100, None, 0.5)
    assert "convention, frames, labels, window_s, weights.bone" in caplog.text


@pytest.mark.parametrize("classes", [6, 3])
def test_a_fine_tuned_starter_keeps_all_that_still_fits(tmp_path, classes):
    config = dataclasses.replace(load_network(STARTER.detector.weights).config, classes=classes)
    path = tmp_path / "mine.safetensors"
    safetensors.torch.save_file(YowoV2(config).state_dict(), path)
    detector = fitted(tmp_path, 'extends = "starter"', f"detector.weights={path}").detector
    labels = STARTER.detector.labels if classes == 6 else None
    assert detector == replace(STARTER.detector, weights=str(path), labels=labels)


def test_inherited_rules_about_labels_go_with_those_labels(tmp_path):
    classes = tiny_yowov2().config.classes
    save_official(tiny_yowov2(), tmp_path / "net.pth")
    save_official(tiny_rtmpose(), tmp_path / "pose.pth")
    save_official(tiny_agcn(), tmp_path / "joint.pth")
    own = ["falling", "clapping", *map(str, range(tiny_agcn().config.classes - 2))]
    text = f"""
        extends = "ava"
        pose.weights = "pose.pth"
        skeleton = {{ weights = {{ joint = "joint.pth", bone = "joint.pth" }}, labels = {own} }}
        {DETECTOR}labels = {["fall down", *map(str, range(classes - 1))]}
    """
    skeleton = load_stages(load_recipe(write_recipe(tmp_path, text))).manifest.skeleton
    assert skeleton.label_map == {"falling": "fall down"}
    assert (skeleton.allow, skeleton.pair_labels) == (None, [])


@pytest.mark.parametrize(
    ("recipe", "bundle"),
    [
        ("ava", "ava"),
        ("recipes/mine.toml", "mine"),
        ("runs/falls 1.2/recipe.toml", "falls 1.2"),
        ("build/falls/recipe.toml", "falls-bundle"),
    ],
)
def test_a_bundle_is_named_after_its_recipe_or_its_trained_folder(recipe, bundle):
    assert default_output(Path(recipe)) == Path("build", bundle)
