from importlib.resources import files

import pytest

from actedge.common.errors import ActedgeError
from actedge.export.recipe.loading import load_recipe
from actedge.models.loading import load_network
from actedge.scenes import LABELS
from actedge.train.starter import detector, pose, skeleton
from actedge.train.starter.stages import RATE_HZ, main, train_starter

SHIPPED = files("actedge.recipes") / "starter"
CONFIGS = {
    "detector": detector.CONFIG,
    "pose": pose.CONFIG,
    "joint": skeleton.CONFIG,
    "bone": skeleton.CONFIG,
}


def configs_in(folder):
    return {name: load_network(folder / f"{name}.safetensors").config for name in CONFIGS}


def test_the_shipped_weights_are_the_networks_that_the_code_trains_and_fit_in_10_mb():
    assert configs_in(SHIPPED) == CONFIGS
    assert sum(len(file.read_bytes()) for file in SHIPPED.iterdir()) < 10e6


def test_the_recipe_feeds_the_networks_what_they_were_trained_on():
    recipe = load_recipe("starter")
    assert recipe.rate_hz == RATE_HZ
    assert recipe.detector.size_hw == detector.SIZE_HW
    assert recipe.detector.clip_frames == detector.CLIP_FRAMES
    assert recipe.pose.padding == pose.PADDING
    assert recipe.skeleton.frames == skeleton.FRAMES
    assert recipe.skeleton.window_s * RATE_HZ == skeleton.WINDOW
    assert recipe.skeleton.min_score > 1 / len(LABELS)
    assert recipe.skeleton.min_window_s * RATE_HZ >= skeleton.SHORTEST_WINDOW
    assert tuple(recipe.detector.labels) == tuple(recipe.skeleton.labels) == LABELS


@pytest.mark.slow
def test_every_stage_trains_and_writes_weights_that_load(tmp_path):
    train_starter(tmp_path, None, effort=1e-4)
    assert configs_in(tmp_path) == CONFIGS
    assert len(list(tmp_path.iterdir())) == len(CONFIGS)


def test_a_round_goes_on_from_the_weights_that_it_is_given(tmp_path):
    train_starter(tmp_path, None, ["pose"], effort=1e-4, start_dir=SHIPPED)
    before, after = (load_network(f / "pose.safetensors").parameters() for f in (SHIPPED, tmp_path))
    assert 0 < max((a - b).abs().max() for a, b in zip(before, after, strict=True)) < 0.05


@pytest.mark.slow
def test_training_with_footage_is_repeatable(tmp_path, test_data):
    for run in "ab":
        train_starter(tmp_path / run, test_data / "data/actions/gmdcsa24", effort=1e-3)
    for name in CONFIGS:
        first, second = (tmp_path / run / f"{name}.safetensors" for run in "ab")
        assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stages": ["skeleton"]}, "Train the pose stage first"),
        ({"stages": ["yowo"]}, "no stage 'yowo'"),
        ({"effort": 0}, "must be positive"),
        ({"extras_dir": SHIPPED}, "Give the footage's folder too"),
    ],
)
def test_mistakes_are_named_before_any_training(tmp_path, options, cause):
    with pytest.raises(ActedgeError, match=cause):
        train_starter(tmp_path, None, **options)


def test_the_command_names_a_wrong_footage_folder(tmp_path):
    with pytest.raises(SystemExit, match=r"has no segments\.json"):
        main([str(tmp_path), str(tmp_path)])
