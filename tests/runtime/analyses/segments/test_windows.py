import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.analyses.segments.analyser import LONGEST_WINDOWS, Windows
from actedge.runtime.analyses.segments.candidates import Candidates, decode, pyramid, soft_nms
from actedge.runtime.analyses.segments.settings import SegmentSettings

WINDOW = 16
SETTINGS = SegmentSettings(snippet_frames=4, window_steps=WINDOW, levels=2, threshold=0.3)
PLACES, STRIDES = pyramid(WINDOW, 2)


def ideal_head(features, mask):
    """Reports each run of ones in a channel, as far as it shows, from the points at its centre."""
    logits = np.full((1, len(PLACES), features.shape[1]), -20.0)
    offsets = np.zeros((1, len(PLACES), 2))
    for label, row in enumerate(features[0] * mask[0]):
        for start, end in np.flatnonzero(np.diff(row, prepend=0, append=0)).reshape(-1, 2) - 0.5:
            near = np.abs(PLACES - (start + end) / 2) < 1.5
            near &= (start < PLACES) & (end > PLACES) & (STRIDES == 1)
            logits[0, near, label] = 2
            offsets[0, near] = np.column_stack([PLACES[near] - start, end - PLACES[near]])
    return logits, offsets


def noisy_head(features, mask):
    rng = np.random.default_rng(int(features.sum()))
    return rng.normal(0, 1, (1, len(PLACES), 2)), rng.uniform(0, 9, (1, len(PLACES), 2))


def detect(features, head=ideal_head):
    windows, found = Windows(SETTINGS, head), Candidates.none()
    for step in features:
        oldest = windows.oldest_step
        found += (new := windows.add(step[None]))
        assert (new.bounds.clip(min=-0.5) >= oldest).all()
    return found + windows.finish()


@given(
    st.lists(
        st.tuples(st.integers(1, 20), st.integers(1, 60), st.integers(0, 1)), min_size=1, max_size=6
    ),
    st.integers(0, 20),
)
def test_each_action_is_found_once_and_whole_wherever_the_seams_fall(script, tail):
    features, truth = np.zeros((sum(g + n for g, n, _ in script) + tail, 2)), []
    end = 0
    for gap, length, label in script:
        start, end = end + gap, end + gap + length
        features[start:end, label] = 1
        truth.append([start - 0.5, end - 0.5, label])
    found = detect(features)
    assert sorted(np.column_stack([found.bounds, found.labels]).tolist()) == truth


@pytest.mark.parametrize("steps", [1, 9, WINDOW])
def test_a_video_within_one_window_is_decoded_as_published(steps):
    features = np.ones((steps, 2))
    logits, offsets = (each[0, steps > PLACES] for each in noisy_head(features, None))
    candidates = decode(logits, offsets, PLACES[steps > PLACES], STRIDES[steps > PLACES], 0.001)
    expected, found = soft_nms(candidates, SETTINGS.nms, 0.3)[0], detect(features, noisy_head)
    np.testing.assert_array_equal(found.bounds, expected.bounds)
    np.testing.assert_array_equal(found.scores, expected.scores)


def test_an_endless_action_comes_in_pieces_that_cover_it():
    steps = 3 * LONGEST_WINDOWS * WINDOW
    bounds = detect(np.ones((steps, 1))).bounds
    assert len(bounds) == 3 and (bounds.min(), bounds.max()) == (-0.5, steps - 0.5)
    assert (bounds[1:, 0] <= bounds[:-1, 1]).all()


def test_memory_does_not_grow_with_the_video():
    windows, rng, sizes = Windows(SETTINGS, noisy_head), np.random.default_rng(0), []
    for _ in range(200):
        windows.add(rng.uniform(0, 99, (WINDOW // 2, 2)))
        sizes.append(len(pickle.dumps({**vars(windows), "_head": None})))
    assert max(sizes[100:]) < 1.2 * max(sizes[:20])
