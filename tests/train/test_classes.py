"""Every class is trained, validated and reported, or the run says that it is not."""

import json
from dataclasses import replace

import numpy as np
import pytest

from actedge.cli.main import main
from actedge.common.errors import ActedgeError
from actedge.export import load_recipe
from actedge.runtime.video import write_video
from actedge.train.data.dataset import Keyframe, LabelledVideo
from actedge.train.trainer import train_recipe
from support.skeleton_clips import skeleton_dataset, skeleton_recipe

QUICK = "train.skeleton={steps=1, batch=2}"


def boxed(origin, label):
    """What is left of a video whose person was seen too briefly for a skeleton clip."""
    box, actions = np.array([[0, 0, 9, 9]], "f4"), np.eye(2, dtype=bool)[[label]]
    keyframe = Keyframe(0.0, box, actions, np.ones((1, 17, 3), "f4"))
    return LabelledVideo(origin, (48, 64), [keyframe], model_labelled=True)


def with_falls(count):
    """Ten videos of each class, but only `count` of the falls have a clip."""
    dataset = skeleton_dataset(["walk", "fall"], each=10)
    walks, falls = ([clip for clip in dataset.clips if clip.label == n] for n in (0, 1))
    videos = [boxed(clip.origin, clip.label) for clip in dataset.clips]
    return replace(dataset, videos=videos, clips=walks + falls[:count], given_labels={0, 1})


def blank_clips(folder, *labels):
    for label in labels:
        write_video(folder / label / "0.mp4", [np.zeros((48, 64, 3), np.uint8)] * 5, 10)
    return [folder]


@pytest.mark.parametrize("seed", range(3))
def test_only_videos_with_a_clip_are_split(tmp_path, seed):
    recipe = skeleton_recipe(tmp_path, f"train.seed={seed}")
    trained = train_recipe(recipe, with_falls(4), tmp_path / "out")
    report = json.loads((tmp_path / "out/training.json").read_text())
    classes = report["classes"]["joint"]
    counts = {label: (own["training"], own["validation"]) for label, own in classes.items()}
    assert (counts, len(report["held_out"])) == ({"walk": (8, 2), "fall": (3, 1)}, 3)
    mean = np.mean([own["score"] for own in classes.values()])
    assert trained.histories["joint"].scores == {"accuracy": pytest.approx(mean)}


def test_a_score_names_the_class_that_it_lacks(tmp_path):
    trained = train_recipe(skeleton_recipe(tmp_path), with_falls(1), tmp_path / "out")
    assert list(trained.histories["joint"].scores) == ["accuracy without fall"]
    assert trained.classes["joint"]["fall"] == {"training": 1, "validation": 0, "score": None}


def test_a_class_without_a_clip_is_refused_and_no_other_stage_stands_in(tmp_path):
    with pytest.raises(ActedgeError, match=r"skeleton stage has no example left .* for fall"):
        train_recipe("starter", with_falls(0), tmp_path / "out")


def test_a_class_that_only_validates_is_refused(tmp_path):
    whole = skeleton_dataset(["bow", "hug", "nod"])
    parts = [replace(whole, clips=[c for c in whole.clips if (c.label == 2) == h]) for h in (0, 1)]
    with pytest.raises(ActedgeError, match="no example left to train on for nod"):
        train_recipe(skeleton_recipe(tmp_path), parts[0], tmp_path / "out", validation=parts[1])


def test_a_class_whose_boxes_are_out_of_view_is_refused(tmp_path):
    dataset = with_falls(0)
    for video in dataset.videos:
        video.keyframes[0].boxes_xyxy[:] += 100 * video.keyframes[0].actions[0, 1]
    with pytest.raises(ActedgeError, match=r"detector stage has no example left .* for fall"):
        train_recipe("starter", dataset, tmp_path / "out", stages=["detector"])


def test_the_command_prints_each_class_and_refuses_one_that_was_all_skipped(tmp_path, capsys):
    def clips(label, count, value):
        (tmp_path / "clips" / label).mkdir(parents=True)
        for index in range(count):
            joints, path = np.full((9, 17, 3), value), tmp_path / "clips" / label / str(index)
            np.savez(path, keypoints=joints, fps=10, image_hw=(99, 99))

    def train(name):
        data, out = str(tmp_path / "clips"), str(tmp_path / name)
        status = main(["train", "starter", "--data", data, "-o", out, "--set", QUICK])
        return status, " ".join("".join(capsys.readouterr()).split())

    for label, count in {"fall": 1, "sit": 2, "walk": 5}.items():
        clips(label, count, 1)
    status, shown = train("first")
    assert not status and "accuracy without fall" in shown
    assert "| joint | fall | 1 | 0 | not validated |" in shown
    assert "| bone | sit | 1 | 1 |" in shown and "| bone | walk | 4 | 1 |" in shown
    clips("wave", 2, 0)
    status, shown = train("second")
    assert status and "for wave" in shown and "nobody is in it" in shown


@pytest.mark.parametrize(
    ("name", "settings", "stages", "message"),
    [
        ("starter", ["skeleton.weights.bone=/gone.pt"], [], "gone.pt does not exist"),
        ("starter", ['skeleton.allow=["fal"]'], [], "Did you mean `fall`"),
        ("starter", ['train.detector.exclusive=["x"]'], ["detector"], "for the original YOWO"),
        ("starter", ["pose=false", "skeleton=false", "detector.weights=/a"], [], "a does not"),
        (
            "starter",
            ["detector.weights=/gone.pt", "pose.weights=/lost.pt"],
            [],
            "(?s)gone.pt does not exist.*lost.pt does not exist",
        ),
        ("paper", ["train.from_scratch=true"], [], "detector stage has no weights and is not"),
    ],
)
def test_what_a_recipe_lacks_is_named_before_any_labelling(
    tmp_path, monkeypatch, name, settings, stages, message
):
    monkeypatch.setattr("actedge.train.data.reading.Pipeline", None)
    monkeypatch.setattr("actedge.train.trainer.export_bundle", None)
    data = blank_clips(tmp_path / "clips", "fall", "walk")
    with pytest.raises(ActedgeError, match=message):
        train_recipe(load_recipe(name, settings), data, tmp_path / "out", stages=stages)


def test_mistakes_in_the_validation_data_come_before_any_labelling(tmp_path, monkeypatch):
    monkeypatch.setattr("actedge.train.trainer.export_bundle", None)
    data = blank_clips(tmp_path / "clips", "fall", "walk")
    with pytest.raises(ActedgeError, match="both the training and the validation"):
        train_recipe("starter", data, tmp_path / "out", validation=data)
    other = blank_clips(tmp_path / "other", "jump")
    with pytest.raises(ActedgeError, match="has the label 'jump'"):
        train_recipe("starter", data, tmp_path / "out", validation=other)
