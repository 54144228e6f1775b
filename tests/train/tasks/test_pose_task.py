from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from actedge.common.errors import ActedgeError
from actedge.export import load_recipe
from actedge.runtime.preprocess.host import crop_people, crop_regions
from actedge.train.data.dataset import Dataset, Keyframe, LabelledVideo
from actedge.train.loop import train
from actedge.train.tasks.pose import pose_jobs, published_simcc_loss
from actedge.train.tasks.pose_crops import Cropping, PersonCrops, PoseExamples
from support.dataset import scene_dataset

BOX = np.array([[60, 30, 120, 130]], np.float32)
CROPPING = Cropping((64, 48), 1.25, 10)


def photograph(folder, joints=17):
    """Black, but for a spot on the left wrist, which is the one joint that is known."""
    image = cv2.circle(np.zeros((160, 200, 3), np.uint8), (100, 70), 5, (255, 255, 255), -1)
    cv2.imwrite(str(folder / "photo.png"), image)
    keypoints = np.zeros((1, joints, 3), np.float32)
    keypoints[0, 9] = 100, 70, 2
    keyframe = Keyframe(0, BOX, np.zeros((1, 0), bool), keypoints)
    return image, LabelledVideo(folder / "photo.png", (160, 200), [keyframe])


def test_an_unchanged_crop_is_the_runtimes(tmp_path):
    image, video = photograph(tmp_path)
    crop, _ = PersonCrops([video], CROPPING, tmp_path).crop(0)
    wanted = crop_people(image, crop_regions(BOX, (64, 48), 1.25), (64, 48))[0]
    assert np.abs(crop.astype(int) - wanted).max() < 16  # JPEG rings round a white spot.


def test_an_earlier_runs_crops_are_not_taken_for_other_data(tmp_path):
    _, video = photograph(tmp_path)
    assert [len(PersonCrops([video] * count, CROPPING, tmp_path)) for count in (1, 2)] == [1, 2]


def test_joints_follow_the_picture_and_change_sides_in_a_mirror(tmp_path, monkeypatch):
    monkeypatch.setattr("actedge.train.tasks.pose_crops._COVERED_SHARE", 0)
    examples = PoseExamples(PersonCrops([photograph(tmp_path)[1]], CROPPING, tmp_path), 60)
    sides = set()
    for seed in range(20):
        example = examples.example(0, np.random.default_rng(seed))
        (joint,) = np.flatnonzero(example["joints"][:, 2])
        spot = np.argwhere(example["crop"][..., 1] > 100).mean(axis=0)[::-1]
        np.testing.assert_allclose(example["joints"][joint, :2], spot, atol=0.5)
        sides.add(joint)
    assert sides == {9, 10}


def test_the_published_loss_is_least_at_mmposes_target():
    bins, known = torch.tensor([[100.0, 7.0]]), torch.tensor([[1.0, 0.0]])
    target = (-((torch.arange(384) - 100) ** 2) / (2 * 4.9**2)).exp().expand(1, 2, -1)
    assert published_simcc_loss(target, bins, known) < 1e-5
    assert published_simcc_loss(target.roll(3, -1), bins, known) > 0.5


def test_other_joints_get_a_new_layer_and_need_the_skeleton_stage_gone(tmp_path):
    dataset = Dataset([], [photograph(tmp_path, joints=13)[1]])
    with pytest.raises(ActedgeError, match="skeleton=false"):
        pose_jobs(load_recipe("starter"), dataset, Dataset([]), tmp_path)[0]
    job = pose_jobs(load_recipe("starter", ["skeleton=false"]), dataset, dataset, tmp_path)[0]
    assert job.task.network.config.joints == 13
    assert 0 <= job.task.validate()["oks"] <= 1


@pytest.mark.slow
def test_fine_tuning_learns_another_way_of_labelling(tmp_path):
    """These labels put every joint a tenth of the box lower than the starter does."""
    parts = [scene_dataset(tmp_path, seeds, duration_s=0.3) for seeds in (range(8), range(8, 12))]
    for keyframe in (key for part in parts for video in part.videos for key in video.keyframes):
        keyframe.keypoints[..., 1] += 0.1 * np.diff(keyframe.boxes_xyxy[:, 1::2])
    job = pose_jobs(load_recipe("starter"), *parts, tmp_path)[0]
    before = job.task.validate()["oks"]
    history = train(job.task, replace(job.schedule, steps=40, batch=8, validations=1))
    assert history.scores["oks"] > before + 0.15
