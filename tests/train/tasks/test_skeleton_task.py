from dataclasses import replace

import numpy as np
import pytest
import torch

from actedge.common.errors import ActedgeError
from actedge.models.agcn import adjacency
from actedge.models.loading import load_network
from actedge.runtime.bundle.settings import SkeletonSettings
from actedge.runtime.people.skeleton.layouts import JOINT_COUNTS
from actedge.train.data.dataset import Dataset
from actedge.train.tasks.augmentation import MIRRORED_JOINTS
from actedge.train.tasks.skeleton import skeleton_jobs
from actedge.train.tasks.skeleton_forward import skeleton_logits
from actedge.train.tasks.skeleton_windows import SkeletonExamples, Windowing
from support.networks import tiny_agcn
from support.skeleton_clips import skeleton_clip, skeleton_dataset, skeleton_recipe

WINDOWING = Windowing(SkeletonSettings(frames=8, min_window_s=0.4), 10, "mmaction2", "coco17", 2)


def job_for(recipe, dataset):
    return skeleton_jobs(recipe, dataset, Dataset(dataset.labels))[0]


@pytest.mark.parametrize("flavour", ["mmaction2", "paper"])
@pytest.mark.parametrize("training", [True, False])
def test_the_quick_forward_pass_has_the_networks_outputs_and_gradients(flavour, training):
    network = tiny_agcn(flavour).double().train(training)
    skeletons = torch.randn(4, 2, 9, 17, 3, generator=torch.Generator().manual_seed(0)).double()
    skeletons[[0, 2, 3], 1] = 0
    results = [
        (logits, torch.autograd.grad(logits.square().sum(), list(network.parameters())))
        for logits in (network(skeletons), skeleton_logits(network, skeletons))
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("layout", JOINT_COUNTS)
def test_a_mirror_keeps_the_bones(layout):
    order, graph = MIRRORED_JOINTS[JOINT_COUNTS[layout]], adjacency(layout, "mmaction2")
    assert order != sorted(order)
    np.testing.assert_array_equal(graph[:, order][:, :, order], graph)


def test_windows_are_on_the_recipes_ticks_whatever_the_clips_rate():
    clip = skeleton_clip(0, "a", frames=60, rate_hz=30)
    clip.keypoints[0, :, 0, 0] = np.arange(60)
    frames = [tile[0, :, 0, 0].tolist() for tile in WINDOWING.tiles(clip)]
    assert frames == [list(range(start, start + 24, 3)) for start in (0, 18, 36)]
    rng = np.random.default_rng(0)
    assert {WINDOWING.random(clip, "joint", rng).shape[1] for _ in range(200)} == {4, 5, 6, 7, 8}
    assert [tile.shape[1] for tile in WINDOWING.tiles(replace(clip, rate_hz=None))] == [60]


def test_a_missing_joint_and_an_empty_slot_stay_so():
    clip = skeleton_clip(0, "a")
    clip.keypoints[:, :, 0] = 0
    examples = SkeletonExamples([clip], WINDOWING, "joint", mirror=True)
    skeletons = examples.example(0, np.random.default_rng(0))["skeletons"]
    assert (skeletons[0, :, 0] == (-1, -1, 0)).all()
    assert not skeletons[1].any()


def test_a_rare_class_is_shown_more_than_its_share():
    clips = [skeleton_clip(0, "long", frames=800), skeleton_clip(1, "short", frames=8)]
    assert len(SkeletonExamples(clips, WINDOWING, "joint", mirror=False)) == 100 + 10


def test_two_people_appear_under_every_label_if_one_is_about_two():
    clips = [skeleton_clip(0, "one", frames=8), skeleton_clip(1, "two", frames=8, people=2)]
    examples = SkeletonExamples(clips, replace(WINDOWING, pairs=frozenset({1})), "bone", True)
    rng = np.random.default_rng(0)
    has_two = [{examples.example(i, rng)["skeletons"][1].any() for _ in range(20)} for i in (0, 1)]
    assert has_two == [{False, True}, {True}]


@pytest.mark.parametrize("flavour", ["mmaction2", "paper"])
def test_only_the_rows_of_new_classes_are_new(tmp_path, caplog, flavour):
    caplog.set_level("INFO", "actedge")
    recipe = skeleton_recipe(tmp_path, flavour=flavour)
    new = job_for(recipe, skeleton_dataset(["kick", "bow", "nod"])).task.network.eval()
    skeletons = torch.randn(2, 2, 8, 17, 3)
    old_logits = load_network(tmp_path / "old.safetensors")(skeletons)
    torch.testing.assert_close(new(skeletons)[:, [0, 2]], old_logits[:, [2, 0]])
    assert "Classes kept: kick, nod. New: bow." in caplog.text


def test_the_recipes_label_lists_follow_the_new_classes(tmp_path):
    lists = 'allow=["wave", "hug"]', 'pair_labels=["hug", "nod"]', 'label_map={wave="a", hug="b"}'
    recipe = skeleton_recipe(tmp_path, *(f"skeleton.{setting}" for setting in lists))
    dataset = replace(skeleton_dataset(["bow", "hug"], people=2), labels=["bow", "hug", "unseen"])
    assert job_for(recipe, dataset).changes == {
        "labels": ["bow", "hug"],
        "convention": "mmaction2",
        "allow": None,
        "pair_labels": ["hug"],
        "label_map": {"hug": "b"},
    }


def test_a_class_that_was_shown_by_one_person_is_reported_for_one(tmp_path):
    recipe = skeleton_recipe(tmp_path, 'skeleton.pair_labels=["hug"]')
    assert job_for(recipe, skeleton_dataset(["bow", "hug"])).changes["pair_labels"] == []


def test_a_smaller_batch_keeps_the_number_of_passes(tmp_path):
    job = job_for(skeleton_recipe(tmp_path), skeleton_dataset(["bow", "hug"], each=20))
    assert (len(job.task.examples), job.schedule.batch) == (80, 4)
    assert job.schedule.steps == 15 * 80 / 4


def test_the_runtime_is_set_to_ask_about_short_and_still_actions(tmp_path):
    dataset = skeleton_dataset(["sleep", "lie"], frames=5, reach=0)
    changes = job_for(skeleton_recipe(tmp_path), dataset).changes
    assert (changes["window_s"], changes["min_motion"]) == (0.5, 0)


@pytest.mark.parametrize(
    ("labels", "setting", "message"),
    [
        (["bow"], "name=x", "skeletons of 1"),
        (["bow", "lift"], 'skeleton.allow=["lifts"]', "Did you mean `lift`"),
        (["bow", "hug"], 'skeleton.pair_labels=["hug"]', "takes one person"),
    ],
)
def test_mistakes_are_named(tmp_path, labels, setting, message):
    with pytest.raises(ActedgeError, match=message):
        job_for(skeleton_recipe(tmp_path, setting, slots=1), skeleton_dataset(labels, people=2))
