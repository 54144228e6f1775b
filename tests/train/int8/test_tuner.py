import numpy as np
import pytest

from actedge.cli import main
from actedge.common.errors import ActedgeError
from actedge.export import export_bundle, load_recipe
from actedge.export.stages.table import load_stages
from actedge.models.checkpoint import read_tensors
from actedge.scenes import Scene
from actedge.train.int8.tuner import train_for_int8
from support.scenes import write_scene


def keypoint_files(folder, seeds):
    folder.mkdir()
    for seed in seeds:
        scene = Scene(seed, duration_s=6, people=3)
        joints = np.array([scene.truth(time_s).keypoints for time_s in scene.times(10)])
        keypoints = np.pad(joints, [(0, 0)] * 3 + [(0, 1)], constant_values=0.9)
        np.savez(folder / str(seed), keypoints=keypoints, fps=10, image_hw=scene.size_hw)
    return [folder]


@pytest.mark.slow
def test_the_exported_graph_has_less_error_on_other_footage(tmp_path):
    settings = ["detector=false", "pose=false", "budget.labels_unchanged=0"]
    recipe = load_recipe("starter", [*settings, "train.skeleton.steps=150"])
    trained = train_for_int8(recipe, keypoint_files(tmp_path / "a", range(12)), tmp_path / "tuned")
    other = keypoint_files(tmp_path / "b", range(20, 26))
    before, after = (
        export_bundle(each, tmp_path / "bundle", precision="int8", calibration=other).stages[0]
        for each in (recipe, trained.recipe)
    )
    assert after.int8_share >= before.int8_share > 0.5
    assert after.raw_error < before.raw_error


@pytest.mark.slow
def test_the_command_tunes_every_stage_and_changes_nothing_else(tmp_path, capsys):
    clip = write_scene(tmp_path / "clip.mp4", Scene(1, duration_s=5, people=2, size_hw=(180, 320)))
    steps = [f"--set=train.{stage}.steps=2" for stage in ("detector", "pose", "skeleton")]
    output = tmp_path / "tuned"
    assert not main(["train", "starter", "--int8", "--data", str(clip), "-o", str(output), *steps])
    assert "noise_removed" in capsys.readouterr().out
    old, new = load_recipe("starter"), load_recipe(output / "recipe.toml", ["name=starter"])
    for stage in ("detector", "pose", "skeleton"):
        assert getattr(load_stages(new).manifest, stage) == getattr(
            load_stages(old).manifest, stage
        )
    paths = [[r.detector.weights, r.pose.weights, *r.skeleton.weights.values()] for r in (old, new)]
    for pair in zip(*paths, strict=True):
        before, after = map(read_tensors, pair)
        changed = [
            key for key, value in before.items() if not after[key].equal(value.to(after[key]))
        ]
        assert changed and not any("running_" in key for key in changed)


def test_it_needs_trained_weights(tmp_path):
    with pytest.raises(ActedgeError, match="needs trained weights"):
        train_for_int8(load_recipe("starter", ["train.from_scratch=true"]), [], tmp_path)
