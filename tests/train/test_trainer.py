import json
import signal
from dataclasses import replace

import pytest

from actedge.common.errors import ActedgeError
from actedge.export import load_recipe
from actedge.export.stages.table import load_stages
from actedge.train.data.dataset import Dataset
from actedge.train.loop import SNAPSHOT
from actedge.train.output import Output
from actedge.train.stages import PEOPLE, learnable_stages
from actedge.train.tasks.skeleton import SkeletonTask
from actedge.train.trainer import train_recipe
from support.dataset import scene_dataset
from support.skeleton_clips import skeleton_dataset, skeleton_recipe

STAGES = list(PEOPLE)
DATASET = skeleton_dataset(['bow "low"', "wave"])


def test_the_folder_can_move_and_says_where_its_labels_came_from(tmp_path):
    clips = [replace(clip, model_labelled=True) for clip in DATASET.clips]
    dataset = replace(DATASET, clips=clips, skipped=["a.mp4: nobody was found"])
    recipe = load_recipe("starter", ["train.skeleton={steps=1, batch=2}"])
    train_recipe(recipe, dataset, tmp_path / "out")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert "/" not in (moved / "recipe.toml").read_text()
    manifest = load_stages(load_recipe(moved / "recipe.toml")).manifest
    assert manifest.skeleton.labels == DATASET.labels
    assert manifest.licences[-1].endswith("Trained on model-labelled data.")
    report = json.loads((moved / "training.json").read_text())
    assert report["networks"]["bone"]["model_labelled"]
    assert (len(report["held_out"]), report["skipped"]) == (2, dataset.skipped)
    assert not [*moved.glob("unfinished"), *moved.glob("logs/*/*.safetensors")]


def test_nothing_of_the_users_is_overwritten(tmp_path):
    recipe = skeleton_recipe(tmp_path)
    for taken in (tmp_path, tmp_path / "old.toml"):
        with pytest.raises(ActedgeError, match="already holds something else"):
            train_recipe(recipe, DATASET, taken)
    (tmp_path / "mine/unfinished").mkdir(parents=True)
    (tmp_path / "mine/unfinished/novel.txt").touch()
    with pytest.raises(ActedgeError, match="already holds something else"):
        train_recipe(recipe, DATASET, tmp_path / "mine")
    other_run = Output(tmp_path / "out").claimed(recipe, [])
    with other_run, pytest.raises(ActedgeError, match="Another run"):
        train_recipe(recipe, DATASET, tmp_path / "out")
    train_recipe(recipe, DATASET, tmp_path / "out")
    with pytest.raises(ActedgeError, match="a finished run"):
        train_recipe(recipe, DATASET, tmp_path / "out")


def test_only_the_same_run_resumes(tmp_path, monkeypatch):
    recipe, out, loss = skeleton_recipe(tmp_path), tmp_path / "out", SkeletonTask.loss
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SkeletonTask, "loss", lambda *a: signal.raise_signal(2) or loss(*a))
        train_recipe(recipe, DATASET, out)
    with pytest.raises(ActedgeError, match="another set of data"):
        train_recipe(recipe, skeleton_dataset(DATASET.labels, reach=5), out)
    with pytest.raises(ActedgeError, match=r"another skeleton\.frames"):
        train_recipe(skeleton_recipe(tmp_path, "skeleton.frames=9"), DATASET, out)
    for folder in (out, tmp_path / "unbroken"):
        train_recipe(recipe, DATASET, folder)
    assert len({path.read_bytes() for path in tmp_path.glob("*/joint.safetensors")}) == 1


def test_a_stage_that_has_not_begun_may_change_without_losing_the_others(tmp_path):
    def claim(*settings):
        return Output(tmp_path).claimed(load_recipe("starter", settings), STAGES)

    snapshot = tmp_path / "logs/detector" / SNAPSHOT
    with pytest.raises(KeyboardInterrupt), claim():
        snapshot.parent.mkdir(parents=True)
        snapshot.touch()
        raise KeyboardInterrupt
    refused = pytest.raises(ActedgeError, match=r"another train\.detector\.batch")
    with refused, claim("train.detector.batch=18"):
        pass
    with claim("train.skeleton.batch=18"):
        assert snapshot.exists()


def test_a_run_that_learned_nothing_does_not_hold_its_folder(tmp_path):
    recipe = skeleton_recipe(tmp_path)
    with pytest.raises(ActedgeError, match="skeletons of 1"):
        train_recipe(recipe, skeleton_dataset(["bow"]), tmp_path / "out", stages=["skeleton"])
    assert train_recipe(recipe, DATASET, tmp_path / "out").recipe.is_file()


def test_from_scratch_needs_no_checkpoint_but_the_other_stages_do(tmp_path):
    settings = ["train={from_scratch=true, skeleton={steps=1, batch=2, widths=[8]}}", "pose=false"]
    trained = train_recipe(load_recipe("paper", [*settings, "detector=false"]), DATASET, tmp_path)
    assert list(trained.histories) == ["joint", "bone"]
    assert load_stages(load_recipe(trained.recipe)).manifest.licences == []
    with pytest.raises(ActedgeError, match="detector stage has no weights"):
        train_recipe(load_recipe("paper", settings[:1]), DATASET, tmp_path / "other")


def test_mistakes_in_the_request_are_named(tmp_path):
    recipe = skeleton_recipe(tmp_path)
    with pytest.raises(ActedgeError, match="no pose stage"):
        train_recipe(recipe, DATASET, tmp_path / "out", stages=["pose"])
    with pytest.raises(ActedgeError, match="both the training and the validation"):
        train_recipe(recipe, DATASET, tmp_path / "out", validation=DATASET)
    assert not (tmp_path / "out").exists()


def test_a_networks_own_boxes_teach_it_only_as_a_last_resort(tmp_path):
    drawn = replace(scene_dataset(tmp_path, [0], duration_s=0.1), clips=DATASET.clips)
    found = replace(drawn, videos=[replace(drawn.videos[0], model_labelled=True)])
    assert learnable_stages(STAGES, drawn) == list(STAGES)
    assert learnable_stages(STAGES, found) == ["skeleton"]
    assert learnable_stages(STAGES[:2], found) == ["detector"]
    with pytest.raises(ActedgeError, match="cannot train"):
        learnable_stages(STAGES, Dataset([]))


@pytest.mark.slow
def test_a_new_detector_and_pose_network_leave_a_coherent_recipe(tmp_path):
    short = [f"train.{stage}={{steps=1, batch=2}}" for stage in STAGES]
    recipe = load_recipe("starter", [*short, 'skeleton.label_map={sit="stand", jump="wave"}'])
    groups = {"stand": ["stand", "sit"], "busy": ["walk", "wave", "jump", "fall"]}
    dataset = scene_dataset(tmp_path, range(3), groups, duration_s=0.3)
    trained = train_recipe(recipe, dataset, tmp_path / "out")
    assert list(trained.histories) == ["detector", "pose"]
    manifest = load_stages(load_recipe(trained.recipe)).manifest
    assert manifest.detector.labels == list(groups)
    assert manifest.skeleton.label_map == {"sit": "stand"}
