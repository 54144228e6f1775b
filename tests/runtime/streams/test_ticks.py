import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.streams.ticks import TickClock

SIZE = (360, 640)


def advances(times, rate_hz):
    clock = TickClock(rate_hz, reset_gap_s=2.0)
    return [clock.advance(time_s, SIZE) for time_s in times]


@pytest.mark.parametrize(
    ("fps", "rate_hz", "pattern"),
    [(30, 30, [1]), (60, 30, [0, 1]), (10, 30, [3]), (30, 10, [0, 0, 1]), (60, 10, [0] * 5 + [1])],
)
@pytest.mark.parametrize("decimals", [3, 9])
def test_ticks_fall_on_the_frames_that_share_their_time(fps, rate_hz, pattern, decimals):
    times = (np.arange(1 + 200 * len(pattern)) / fps).round(decimals)
    assert [step.ticks for step in advances(times, rate_hz)] == [1, *pattern * 200]


def test_a_camera_with_jitter_still_gives_one_tick_a_frame():
    times = np.arange(300) / 30 + np.random.default_rng(0).uniform(-0.004, 0.004, 300)
    assert {step.ticks for step in advances(times, 30)} == {1}


@given(st.lists(st.floats(0.001, 1.9), min_size=1, max_size=60), st.sampled_from([10, 25, 30]))
def test_the_grid_never_drifts_from_the_timestamps(gaps, rate_hz):
    times = np.cumsum([5.0, *gaps])
    ticks = np.cumsum([step.ticks for step in advances(times, rate_hz)]) - 1
    assert np.abs(ticks - (times - times[0]) * rate_hz).max() <= 1


@pytest.mark.parametrize(("time_s", "size"), [(2.2, SIZE), (0.05, SIZE), (0.2, (720, 1280))])
def test_a_gap_a_step_back_or_a_new_size_starts_afresh(time_s, size):
    clock = TickClock(10, reset_gap_s=2.0)
    assert [clock.advance(t, SIZE).fresh for t in (0, 0.1)] == [True, False]
    step = clock.advance(time_s, size)
    assert (step.fresh, step.ticks) == (True, 1)
