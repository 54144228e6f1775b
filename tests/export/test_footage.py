import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.evaluate.parity.recording import Reservoir
from actedge.export.footage.gathering import split_footage
from actedge.runtime import ActedgeError
from actedge.runtime.video import ArraySource

PIXEL = np.zeros((2, 2, 3), np.uint8)


def source(index, seconds):
    return ArraySource(str(index), [(tick / 10, PIXEL) for tick in range(10 * seconds + 1)])


@given(st.lists(st.integers(1, 60), min_size=3, max_size=6), st.integers(1, 600))
def test_no_frame_is_in_two_splits_and_the_amount_is_bounded(durations, ticks):
    splits = split_footage([source(i, s) for i, s in enumerate(durations)], 10, 8, ticks)
    frames = [(part.name[0], frame.index) for split in splits for part in split for frame in part]
    assert all(splits)
    assert len(frames) == len(set(frames)) <= ticks + 100


def test_each_split_is_spread_over_long_footage():
    for split in split_footage([source(0, 600)], 10, 8, 900):
        starts = [next(iter(part)).time_s for part in split]
        assert min(starts) < 60
        assert max(starts) > 540


def test_too_little_footage_is_refused():
    with pytest.raises(ActedgeError, match=r"too little footage to calibrate on: 2\.0 s"):
        split_footage([source(0, 2)], 10, 8, 900)


def test_a_reservoir_is_bounded_and_even():
    reservoir = Reservoir(200)
    for item in range(10_000):
        reservoir.offer(item)
    assert len(reservoir.items) == 200
    assert np.histogram(reservoir.items, 4, (0, 10_000))[0].min() > 30
