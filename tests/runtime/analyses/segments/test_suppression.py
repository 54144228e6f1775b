import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.analyses.segments.candidates import Candidates, decode, pyramid, soft_nms, tiou
from actedge.runtime.analyses.segments.settings import Suppression


@pytest.mark.parametrize(
    ("mode", "nms"),
    [
        ("perclass", Suppression(limit=40)),
        ("agnostic", Suppression(sigma=0.75, by_class=False, voting=0.9, limit=40)),
    ],
)
def test_soft_nms_gives_the_golden_segments(test_data, mode, nms):
    case = np.load(test_data / "reference/tad/golden/soft_nms.npz")
    found = Candidates(case["segments"].astype(float), case["scores"].astype(float), case["labels"])
    kept, waiting = soft_nms(found, nms, 0.001)
    assert not len(waiting)
    np.testing.assert_array_equal(kept.labels, case[f"{mode}_labels"])
    np.testing.assert_allclose(kept.scores, case[f"{mode}_scores"], atol=1e-5)
    np.testing.assert_allclose(kept.bounds, case[f"{mode}_segments"], atol=1e-4)


@given(st.integers(0, 1000), st.integers(0, 30), st.floats(0, 60), st.booleans())
def test_suppressing_in_two_goes_equals_suppressing_at_once(seed, count, horizon, by_class):
    rng, nms = np.random.default_rng(seed), Suppression(by_class=by_class)
    bounds = rng.uniform(0.1, (40, 20), (count, 2)).cumsum(1)
    found = Candidates(bounds, rng.random(count), rng.integers(2, size=count))
    first, waiting = soft_nms(found, nms, 0.01, horizon)
    assert (first.bounds[:, 1] <= horizon).all()
    both, whole = first + soft_nms(waiting, nms, 0.01)[0], soft_nms(found, nms, 0.01)[0]
    both = both[np.argsort(-both.scores)]
    np.testing.assert_allclose(both.scores, whole.scores)
    np.testing.assert_array_equal(both.bounds, whole.bounds)


@pytest.mark.parametrize(
    ("other", "expected"), [((0, 4), 1), ((2, 6), 1 / 3), ((1, 2), 0.25), ((4, 5), 0), ((9, 9), 0)]
)
def test_tiou(other, expected):
    assert tiou(np.array([0.0, 4]), np.array(other, float)) == pytest.approx(expected)


def test_decoding_scales_offsets_by_the_level_and_drops_the_faint_and_the_empty():
    logits, offsets = np.full((6, 2), -1e4), np.ones((6, 2))
    logits[[0, 1, 5], [0, 0, 1]] = 3, -7, math.log(3)
    offsets[0], offsets[5] = 0.02, (0.5, 2)
    found = decode(logits, offsets, *pyramid(4, 2), 0.001)
    assert (found.bounds.tolist(), found.labels.tolist()) == ([[1, 6]], [1])
    assert found.scores == pytest.approx([0.75])


def test_decoding_keeps_the_best_2000_of_each_level():
    logits = np.linspace(-1, 1, 96 * 50).reshape(96, 50)
    found = decode(logits, np.ones((96, 2)), *pyramid(64, 2), 0.001)
    assert len(found) == 2000 + 32 * 50
    assert found.scores.min() == pytest.approx(1 / (1 + math.exp(-logits.flat[1200])))
