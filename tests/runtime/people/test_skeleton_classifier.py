"""The gates and the fusion, around a function whose answers show which rows it was asked about."""

import numpy as np
import pytest

from actedge.engines import TensorSpec, open_backend
from actedge.runtime.bundle.manifest import SkeletonStage
from actedge.runtime.bundle.model import FunctionEngine, Model, finish
from actedge.runtime.bundle.settings import SkeletonInput
from actedge.runtime.people.skeleton.classifier import SkeletonClassifier, Skeletons, nearest_pairs
from actedge.runtime.people.skeleton.fusion import ScoreFusion
from actedge.runtime.timings import Timings

NAN = np.nan
BODY = np.random.default_rng(0).uniform((0, 0, 0.9), (60, 200, 1), (17, 3))


def stage(**changes):
    form = SkeletonInput(convention="mmaction2", layout="coco17", streams=["joint"])
    settings = {
        "labels": ["falling", "waving", "hugging"],
        "pair_labels": ["hugging"],
        "frames": 20,
    }
    return SkeletonStage(input=form, **settings | changes)


def constant_model(scores):
    inputs = {"input": TensorSpec((-1,), np.dtype("f"))}
    engine = FunctionEngine(
        lambda feeds: {"scores": np.tile(scores, (len(feeds["input"]), 1))}, inputs
    )
    return Model(open_backend("onnxruntime"), engine, max_batch=2)


def watch(people, ticks=30):
    """`people` are (left edge, how far their arm swings, joint score)."""
    classifier = SkeletonClassifier(
        stage(), 10, constant_model([0.1, 0.6, 0.3]), constant_model([0.1, 0.1, 0.8])
    )
    windows, timings, random = classifier.new_windows(10), Timings(), np.random.default_rng(1)
    for tick in range(ticks):
        joints = np.stack([BODY + np.array([left, 0, 0]) for left, _, _ in people]).astype("f")
        joints[..., :2] += random.normal(0, 1.5, joints[..., :2].shape)
        joints[:, [8, 10], 0] += np.array([[swing] for _, swing, _ in people]) * np.sin(tick)
        joints[..., 2] = [[score] for _, _, score in people]
        boxes = np.hstack([joints[..., :2].min(1), joints[..., :2].max(1)])
        tracks = np.arange(len(people))
        (scores,) = finish(
            classifier.update([Skeletons(windows, tracks, boxes, joints, (400, 2000), 1)], timings)
        )
    return scores, timings.rows["skeleton"]


def test_only_a_visible_moving_person_is_classified():
    scores, _ = watch([(0, 30, 0.9), (500, 0, 0.9), (1000, 30, 0.1)])
    np.testing.assert_allclose(scores, [[0.1, 0.6, NAN], [NAN] * 3, [NAN] * 3])


def test_a_short_window_gets_no_label_and_the_stride_limits_the_calls():
    scores, calls = watch([(0, 30, 0.9)], ticks=9)
    assert np.isnan(scores).all()
    assert calls == 0
    assert watch([(0, 30, 0.9)], ticks=30)[1] == 10


def test_two_person_labels_need_a_pair():
    scores, _ = watch([(0, 30, 0.9), (80, 0, 0.9), (1000, 30, 0.9)])
    np.testing.assert_allclose(scores, [[0.1, 0.6, 0.8], [NAN, NAN, 0.8], [0.1, 0.6, NAN]])


def test_pairs_are_close_and_mutual():
    boxes = np.array([[x, 0, x + 40, 100] for x in (0, 50, 80, 600)], np.float32)
    assert nearest_pairs(boxes).tolist() == [[1, 2]]
    assert nearest_pairs(boxes[:1]).tolist() == []


@pytest.mark.parametrize(
    ("skeleton", "expected"),
    [
        ([0.9, 0.1, NAN], [0.6, 0.7, 0.1]),  # Fused with "fall down"; "hug" was not asked about.
        ([0.1, 0.8, 0.1], [0.2, 0.4, 0.8]),
        ([0.4, 0.3, 0.3], [0.3, 0.7, 0.0]),  # Uncertain.
        ([NAN, NAN, NAN], [0.3, 0.7, 0.0]),
    ],
)
def test_mapped_scores_are_fused_and_the_others_stand_beside_them(skeleton, expected):
    fusion = ScoreFusion(
        ["fall down", "hug"], stage(label_map={"falling": "fall down", "hugging": "hug"})
    )
    assert fusion.labels == ("fall down", "hug", "waving")
    fused = fusion.fuse(np.array([[0.3, 0.7]], "f"), np.array([skeleton], "f"))
    np.testing.assert_allclose(fused, [expected], atol=1e-6)


def test_a_label_that_is_not_allowed_has_no_say():
    fusion = ScoreFusion(["falling"], stage(allow=["falling"]))
    assert fusion.labels == ("falling",)
    assert fusion.fuse(np.array([[0.8]], "f"), np.array([[0, 1, 0]], "f")) == pytest.approx(0.8)
