import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import safetensors.torch
import torch

from actedge.common.errors import ActedgeError
from actedge.export import load_recipe
from actedge.models.loading import load_network
from actedge.scenes import LABELS
from actedge.train.batches import collate
from actedge.train.data.dataset import Dataset
from actedge.train.loop import train
from actedge.train.tasks.detector.network import relabel, typical_weight
from actedge.train.tasks.detector.training import detector_jobs
from support.dataset import scene_dataset
from support.recipes import write_recipe
from support.yowo import tiny_yowo, tiny_yowov2

POSES = {"upright": ["walk", "stand", "wave", "jump"], "down": ["sit", "fall"]}
SUITED = "[[0.3, 0.9], [0.4, 1.1], [0.5, 0.7], [0.8, 0.5], [0.3, 0.6]]"
UNSUITED = "[[3, 3], [4, 4], [5, 5], [6, 6], [7, 7]]"
SHARING = """
import os, pathlib, pickle, numpy
from actedge.export import load_recipe
from actedge.train.loop import train
from actedge.train.tasks.detector.training import detector_jobs

dataset, schedule = pickle.loads(pathlib.Path("given.pickle").read_bytes())
job = detector_jobs(load_recipe("recipe.toml"), dataset, dataset, pathlib.Path("shared"))[0]
numpy.savetxt(f"losses{os.environ['RANK']}.txt", train(job.task, schedule).losses)
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    groups = {"moving": ["walk", "jump"], **POSES}
    return scene_dataset(
        tmp_path_factory.mktemp("scenes"), [0, 1], groups, duration_s=0.5, people=3
    )


@cache
def checkpoint(build):
    return safetensors.torch.save(build().state_dict())


@pytest.fixture
def job_for(tmp_path, dataset):
    def job_for(build, *settings, training=dataset, validation=dataset):
        (tmp_path / "start.pt").write_bytes(checkpoint(build))
        text = """rate_hz = 10
            [detector]
            weights = "start.pt"
            size_hw = [64, 96]
            clip_frames = 4
            labels = ["down", "upright", "talking"]"""
        recipe = load_recipe(write_recipe(tmp_path, text), settings)
        return detector_jobs(recipe, training, validation, tmp_path)[0]

    return job_for


def changed(dataset, change):
    videos = [replace(v, keyframes=[change(key) for key in v.keyframes]) for v in dataset.videos]
    return replace(dataset, videos=videos)


def first_batch(job):
    return collate([job.task.examples.example(i, np.random.default_rng(i)) for i in (0, 7)])


def parts_that_learn(job):
    before = {key: value.clone() for key, value in job.task.network.state_dict().items()}
    train(job.task, replace(job.schedule, steps=2, batch=2, validations=1))
    after = job.task.network.state_dict()
    return {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}


@pytest.mark.parametrize("build", [tiny_yowo, tiny_yowov2])
def test_labels_that_both_lists_have_keep_their_outputs(build, tmp_path):
    network, clip = build(), torch.rand(1, 3, 4, 32, 64)

    def columns(network):
        """Box and confidence, and then the classes, in the last axis."""
        raw = network(clip).detach()
        if build is tiny_yowo:
            return raw.permute(0, 2, 3, 1).unflatten(-1, (5, -1))
        return raw.roll(4, -1)

    before = columns(network)
    relabel(network, ["a", "b", "c"], ["c", "new", "other", "a"], [0.5, 0.2, 0.5, 0.5])
    torch.save(network.state_dict(), tmp_path / "new.pt")
    after = columns(load_network(tmp_path / "new.pt"))
    assert torch.allclose(after[..., [*range(5), 5, 8]], before[..., [*range(5), 7, 5]], atol=1e-5)
    assert torch.allclose(after[..., 6].sigmoid(), torch.tensor(0.5 if build is tiny_yowo else 0.2))


@pytest.mark.parametrize("resize", ["bicubic", "letterbox"])
def test_boxes_are_in_pixels_of_the_networks_input(job_for, dataset, resize):
    examples = job_for(tiny_yowov2, f"detector.resize={resize}").task.examples
    scale = (0.5, 64 / 108 if resize == "bicubic" else 0.5) * 2
    assert np.allclose(examples.people(7)[0], dataset.videos[1].keyframes[2].boxes_xyxy * scale)


@pytest.mark.parametrize("build", [tiny_yowo, tiny_yowov2])
def test_an_empty_room_teaches_only_that_nobody_is_there(job_for, dataset, build):
    def emptied(key):
        return replace(key, boxes_xyxy=key.boxes_xyxy[:0], actions=key.actions[:0])

    empty = changed(dataset, lambda key: key if key.time_s > 0.35 else emptied(key))
    job = job_for(build, training=empty)
    terms = job.task.loss(first_batch(job))
    assert terms["confidence"] > 0
    assert terms["box"] == terms["class"] == 0


def test_bystanders_teach_no_action_and_are_not_scored(job_for, dataset):
    unknown = changed(dataset, lambda key: replace(key, actions_known=np.zeros(3, bool)))
    mixed = replace(dataset, videos=[dataset.videos[0], unknown.videos[1]])
    job = job_for(tiny_yowov2, training=mixed, validation=unknown)
    terms = job.task.loss(collate([job.task.examples.example(7, np.random.default_rng(0))]))
    assert terms["box"] > 0 == terms["class"]
    assert job.task.validate() == {}


@pytest.mark.parametrize(
    ("anchors", "setting", "kept"),
    [
        (SUITED, [], True),
        (SUITED, ["train.detector.fit_anchors=true"], False),
        (SUITED, ["train.from_scratch=true"], False),
        (UNSUITED, [], False),
        (UNSUITED, ["train.detector.fit_anchors=false"], True),
    ],
)
def test_anchors_stay_where_they_suit_the_data(job_for, anchors, setting, kept):
    job = job_for(tiny_yowo, f"detector.anchors={anchors}", *setting)
    assert (
        str([list(pair) for pair in job.changes["anchors"]]).replace(".0", "") == anchors
    ) == kept
    assert kept or np.max(job.changes["anchors"]) < 2


@pytest.mark.parametrize(
    ("settings", "labels", "exclusive"),
    [
        ([], ["moving", "upright", "down"], 0),
        (
            ["detector.multi_label=true", "detector.exclusive_labels=2"],
            ["upright", "down", "moving"],
            2,
        ),
        (['train.detector.exclusive=["down", "moving"]'], ["moving", "down", "upright"], 2),
    ],
)
def test_exclusive_labels_come_first(job_for, dataset, settings, labels, exclusive):
    job = job_for(tiny_yowo, *settings)
    assert job.changes["multi_label"]  # Someone who walks is upright too.
    assert (job.changes["labels"], job.changes["exclusive_labels"]) == (labels, exclusive)
    order = [dataset.labels.index(label) for label in labels]
    assert (
        job.task.examples.people(0)[1] == dataset.videos[0].keyframes[0].actions[:, order]
    ).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "backbones"),
    [
        (['train.detector.freeze=["2d"]'], {"backbone_3d"}),
        (['train.detector.freeze=["3d"]', "detector.attention=false"], {"backbone_2d"}),
        (['detector.branches="2d"'], {"backbone_2d"}),
        (['detector.branches="3d"', "train.from_scratch=true"], {"backbone_3d"}),
    ],
)
def test_frozen_and_removed_backbones_do_not_learn(job_for, settings, backbones):
    assert parts_that_learn(job_for(tiny_yowo, *settings)) == {
        "cfam",
        "conv_final",
        *backbones,
    }


def test_a_video_classifier_can_be_the_3d_backbone(job_for, tmp_path):
    backbone = {key: value * 2 for key, value in tiny_yowo().backbone_3d.state_dict().items()}
    tensors = {f"module.{key}": value for key, value in backbone.items()}
    torch.save({"state_dict": tensors | {"module.fc.bias": torch.ones(600)}}, tmp_path / "k.pth")
    settings = f"train.detector.backbone_3d_weights={tmp_path / 'k.pth'}", "train.from_scratch=true"
    network = job_for(tiny_yowo, *settings).task.network
    assert torch.equal(network.backbone_3d.conv1.weight, backbone["conv1.weight"])
    with pytest.raises(ActedgeError, match=r"k\.pth does not fit the detector's 3D backbone"):
        job_for(tiny_yowov2, *settings)


@pytest.mark.parametrize("build", [tiny_yowo, tiny_yowov2])
def test_mixed_precision_gives_about_the_same_loss(job_for, build):
    job = job_for(build)
    batch = first_batch(job)
    exact = sum(job.task.loss(batch).values())
    with torch.autocast("cpu", torch.bfloat16):
        mixed = sum(job.task.loss(batch).values())
    assert mixed.dtype == torch.float32
    assert mixed.item() == pytest.approx(exact.item(), rel=0.1)


def test_attention_does_not_overflow_in_mixed_precision():
    attention, features = tiny_yowo().cfam.sc, torch.rand(1, 4, 28, 28) * 100
    with torch.autocast("cpu", torch.float16):
        mixed = attention(features)
    assert torch.equal(mixed, attention(features))


@pytest.mark.parametrize(
    ("build", "settings", "message"),
    [
        (tiny_yowo, ['train.detector.exclusive=["uprigt"]'], "Did you mean `upright`"),
        (tiny_yowov2, ['train.detector.exclusive=["down"]'], "are for the original YOWO"),
        (tiny_yowo, ["train.detector.fit_anchors=false"], "detector.anchors needs 5 pairs"),
        (tiny_yowo, ["train.detector.architecture=nano"], "needs train.from_scratch"),
        (tiny_yowo, ['train.detector.freeze=["3d"]', "train.from_scratch=true"], "no trained 3d"),
        (tiny_yowo, ["detector.convention=yolox"], "an ONNX file, which cannot be trained"),
        (tiny_yowo, ["detector.size_hw=[60, 96]"], "multiples of 32"),
    ],
)
def test_mistakes_are_named_before_any_video_is_decoded(
    job_for, tmp_path, build, settings, message
):
    with pytest.raises(ActedgeError, match=message):
        job_for(build, *settings)
    assert not (tmp_path / "frames").exists()


def test_the_typical_weight_does_not_depend_on_the_order_of_its_sum():
    torch.manual_seed(0)
    layer, found = torch.nn.Conv2d(64, 64, 3), set()
    for _ in range(20):
        layer.weight.data = layer.weight.data.flatten()[torch.randperm(layer.weight.numel())]
        found.add(typical_weight(layer))
    assert len(found) == 1


def test_data_without_actions_is_refused(job_for):
    with pytest.raises(ActedgeError, match="needs boxes with actions"):
        job_for(tiny_yowov2, training=Dataset(list(LABELS)))


def test_yowos_loss_is_a_mean_over_clips_however_many_people_each_has(job_for):
    job = job_for(tiny_yowo)
    batch = first_batch(job)
    batch["boxes"][0, 1:] = 0
    halves = [{name: rows[i : i + 1] for name, rows in batch.items()} for i in range(2)]
    whole, *parts = (sum(job.task.loss(each).values()).item() for each in (batch, *halves))
    assert whole == pytest.approx(np.mean(parts), rel=1e-5)


@pytest.mark.slow
def test_two_processes_share_the_store_and_learn_as_one_does(job_for, dataset, tmp_path):
    def fewer(key):
        return replace(key, boxes_xyxy=key.boxes_xyxy[:1], actions=key.actions[:1])

    videos = [dataset.videos[0], changed(dataset, fewer).videos[1]]
    training = replace(dataset, videos=videos)
    alone = job_for(tiny_yowov2, training=training)
    schedule = replace(alone.schedule, steps=3, batch=4)
    (tmp_path / "given.pickle").write_bytes(pickle.dumps((training, schedule)))
    (tmp_path / "share.py").write_text(SHARING)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    on_the_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([*command, "share.py"], cwd=tmp_path, env=on_the_cpu, check=True, timeout=900)
    expected = train(alone.task, schedule).losses
    assert np.loadtxt(tmp_path / "losses0.txt") == pytest.approx(expected, rel=1e-4)
    assert len(list(tmp_path.glob("shared/frames/*.frames"))) == 2


def test_a_sample_of_the_validation_clips_holds_every_class(job_for, dataset, monkeypatch):
    monkeypatch.setattr("actedge.train.tasks.detector.task._MOST_VALIDATION_CLIPS", 1)

    def late(key):
        return replace(key, actions=key.actions & (key.time_s > 0.2))

    job = job_for(tiny_yowov2, validation=changed(dataset, late))
    shown = {f"class/{label}" for label, count in job.counts.items() if count.validation}
    with torch.no_grad():
        assert shown and set(list(job.task.validate())[1:]) == shown
