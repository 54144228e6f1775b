"""From labelled clips to a bundle that detects, on scenes that training never saw."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from actedge.evaluate.frames import ScoredBoxes, TrueBoxes, frame_map
from actedge.export import export_bundle, load_recipe
from actedge.export.stages.detector import load_detector
from actedge.models.shufflenet import ShuffleNetConfig
from actedge.models.yowo import Yowo, YowoConfig
from actedge.models.yowov2 import YowoV2, YowoV2Config
from actedge.models.yowov2_image import ElanConfig
from actedge.runtime import Pipeline
from actedge.runtime.video import VideoFile
from actedge.scenes import Scene
from actedge.train.data.dataset import Dataset
from actedge.train.trainer import train_recipe
from support.checkpoints import save_official
from support.dataset import labelled_scene, scene_dataset
from support.recipes import write_recipe
from support.yowo import golden_network

pytestmark = pytest.mark.slow

POSES = {"upright": ["walk", "stand", "wave", "jump"], "down": ["sit", "fall"]}
DETECTOR_ALONE = ["pose=false", "skeleton=false"]
CLIP_BRANCH = ShuffleNetConfig(8, (16, 32, 32), (1, 1, 1))
NARROW = {
    "yowo": lambda: Yowo(YowoConfig(2, CLIP_BRANCH, 3, 32, 48)),
    "yowov2": lambda: YowoV2(YowoV2Config(2, ElanConfig(False, 4), CLIP_BRANCH, 8, 12, 12)),
}


def bundle_scores(bundle, dataset):
    """The AP of people whatever they do, and frame-mAP over the dataset's labels."""
    true_rows, found_rows = [], []
    with Pipeline(bundle, "onnxruntime") as pipeline:
        for video in dataset.videos:
            results = pipeline.run(VideoFile(video.path))
            for key, result in zip(video.keyframes, results, strict=True):
                people, frame = result.people, len(true_rows)
                own = np.array(dataset.labels)[:, None] == np.array(people.labels)
                scores = np.column_stack([people.actions @ own.T, people.scores])
                person, label = np.nonzero(np.column_stack([key.actions, key.actions.any(1)]))
                true_rows.append((np.full(len(person), frame), key.boxes_xyxy[person], label))
                found_rows.append((np.full(len(people), frame), people.boxes_xyxy, scores))
    truth = TrueBoxes(*map(np.concatenate, zip(*true_rows, strict=True)))
    found = ScoredBoxes(*map(np.concatenate, zip(*found_rows, strict=True)))
    by_label = dict(frame_map(truth, found, [*dataset.labels, "person"], pad=0).by_label)
    return by_label.pop("person"), np.mean(list(by_label.values()))


class CloseUp(Scene):
    """A small window with one person somewhere in it: little enough to learn in seconds."""

    def __init__(self, seed):
        super().__init__(seed, duration_s=0.2, size_hw=(144, 256), people=1)
        centre = super().truth(0).boxes_xyxy.reshape(2, 2).mean(0)
        corner = centre - np.random.default_rng(seed).uniform((10, 34), (54, 62))
        self.corner = corner.clip(0, (256 - 64, 144 - 96)).astype(int)

    def render(self, time_s):
        x, y = self.corner
        return super().render(time_s)[y : y + 96, x : x + 64].copy()

    def truth(self, time_s):
        truth = super().truth(time_s)
        boxes = (truth.boxes_xyxy - np.tile(self.corner, 2)).clip(0, (64, 96) * 2)
        return replace(truth, boxes_xyxy=boxes.astype(np.float32))


def close_ups(folder, seeds):
    videos = (labelled_scene(folder / f"{seed}.mp4", CloseUp(seed), POSES) for seed in seeds)
    return Dataset(list(POSES), [replace(video, size_hw=(96, 64)) for video in videos])


@pytest.fixture(scope="module")
def glimpses(tmp_path_factory):
    """Training and test dataset."""
    folder = tmp_path_factory.mktemp("glimpses")
    return close_ups(folder, range(100, 300)), close_ups(folder, range(50))


@pytest.mark.parametrize(("name", "steps"), [("yowo", 400), ("yowov2", 200)])
def test_a_narrow_network_learns_from_scratch_and_its_bundle_detects(
    name, steps, glimpses, tmp_path
):
    torch.save(NARROW[name]().state_dict(), tmp_path / "shape.pt")
    text = f"""rate_hz = 10
        [detector]
        weights = "shape.pt"
        size_hw = [64, 64]
        clip_frames = 2
        threshold = 0.1
        [train]
        from_scratch = true
        validation_share = 0
        detector = {{ steps = {steps}, learning_rate = 0.01, jitter = 0.1 }}"""
    trained = train_recipe(write_recipe(tmp_path, text), glimpses[0], tmp_path / "run")
    bundle = export_bundle(trained.recipe, tmp_path / "bundle", precision="fp32").bundle
    people, actions = bundle_scores(bundle, glimpses[1])
    assert people > 0.5
    assert actions > 0.4


def test_fine_tuning_the_starter_teaches_new_labels_and_keeps_its_eye(tmp_path, starter_bundle):
    groups = {
        "walk": ["walk"],
        "wave": ["wave"],
        "still": ["stand", "sit"],
        "tumble": ["fall", "jump"],
    }
    # A square camera, which the network sees stretched to nearly twice the usual width.
    own = {"people": 3, "size_hw": (180, 180)}
    clips = scene_dataset(tmp_path, range(300, 308), groups, duration_s=4, **own)
    held_out = scene_dataset(tmp_path, range(310, 322), groups, duration_s=1.5, **own)
    usual = scene_dataset(tmp_path, range(330, 342), duration_s=1, people=3, size_hw=(180, 320))

    trained = train_recipe(load_recipe("starter", DETECTOR_ALONE), clips, tmp_path / "run")
    bundle = export_bundle(trained.recipe, tmp_path / "bundle", precision="fp32").bundle
    before, after = (bundle_scores(each, held_out) for each in (starter_bundle, bundle))
    kept = bundle_scores(bundle, usual)[0], bundle_scores(starter_bundle, usual)[0]
    assert after[1] > before[1] + 0.2
    assert after[0] > before[0]
    assert kept[0] > kept[1] - 0.05


def test_an_official_checkpoint_takes_other_labels_and_exports(test_data, tmp_path):
    official = golden_network(test_data, "v2_nano_ava")
    settings = [f"detector.weights={save_official(official, tmp_path / 'ava.pth')}"]
    settings += ["train.detector={steps=1, batch=2}", *DETECTOR_ALONE]
    groups = {"flailing": ["wave", "jump", "fall"], "walk": ["walk"], "stand": ["stand", "sit"]}
    clips = scene_dataset(tmp_path, [0], groups, duration_s=0.3, people=6)
    trained = train_recipe(load_recipe("ava", settings), clips, tmp_path / "run")

    new, old = (
        load_detector(load_recipe(trained.recipe).detector).cls_preds[2],
        official.cls_preds[2],
    )
    assert 0 < (new.weight[1:] - old.weight[[13, 11]]).abs().max() < 0.2 * old.weight.std()
    bundle = export_bundle(trained.recipe, tmp_path / "bundle", precision="fp32").bundle
    with Pipeline(bundle, "onnxruntime") as pipeline:
        people = next(iter(pipeline.run(VideoFile(clips.videos[0].path)))).people
    assert people.labels == tuple(groups)
    assert np.isfinite(people.actions).all()
