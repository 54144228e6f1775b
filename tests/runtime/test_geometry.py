import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.geometry import iou, pairwise_iou
from actedge.runtime.people.detection import suppress_overlaps


def random_boxes(seed, count):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 60, (count, 2))
    return np.hstack([corners, corners + random.uniform(1, 50, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([0, 0, 2, 2], 1),
        ([1, 0, 3, 2], 1 / 3),
        ([2, 0, 4, 2], 0),
        ([5, 5, 6, 6], 0),
        ([1, 1, 1, 1], 0),
    ],
)
def test_iou(other, expected):
    assert iou(np.array([0.0, 0, 2, 2]), np.array(other, float)) == pytest.approx(expected)


@given(st.integers(0, 999), st.integers(0, 6), st.integers(0, 6))
def test_iou_is_symmetric_bounded_and_blind_to_scale(seed, rows, columns):
    a, b = random_boxes(seed, rows), random_boxes(seed + 1, columns)
    table = pairwise_iou(a, b)
    assert table.shape == (rows, columns)
    assert ((table >= 0) & (table <= 1)).all()
    np.testing.assert_allclose(table, pairwise_iou(b * 3 + 7, a * 3 + 7).T, atol=1e-5)


@given(st.integers(0, 999), st.integers(0, 30), st.sampled_from([0.2, 0.5]))
def test_suppression_is_the_greedy_one(seed, count, limit):
    boxes = random_boxes(seed, count)
    scores = np.random.default_rng(seed).uniform(0.1, 1, count).astype(np.float32)
    kept = []
    for index in np.argsort(-scores):
        if all(iou(boxes[index], boxes[other]) <= limit for other in kept):
            kept.append(index)
    assert suppress_overlaps(boxes, scores, limit).tolist() == kept
