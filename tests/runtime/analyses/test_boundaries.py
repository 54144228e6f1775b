import math
import pickle
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.engines import TensorSpec
from actedge.runtime.analyses.boundaries import BoundaryAnalyser, BoundarySettings, pick
from actedge.runtime.analyses.contract import Analysis, Framing

MARGINS = st.lists(st.integers(-3, 3).map(float), max_size=40)


def plain_peaks(margins, reach):
    return [
        tick
        for tick, margin in enumerate(margins)
        if margin >= 0
        and all(other < margin for other in margins[max(tick - reach, 0) : tick])
        and all(other <= margin for other in margins[tick : tick + reach + 1])
    ]


@given(MARGINS, st.integers(1, 8))
def test_a_peak_is_the_first_highest_margin_within_the_gap(margins, reach):
    assert pick(margins, BoundarySettings(min_gap_s=reach / 10), 10) == plain_peaks(margins, reach)


@given(MARGINS)
def test_a_run_gives_the_floor_of_its_mean_position(margins):
    runs = groupby(range(len(margins)), lambda tick: margins[tick] >= 0)
    expected = [math.floor(np.mean(list(ticks))) for is_over, ticks in runs if is_over]
    assert pick(margins, BoundarySettings(picking="runs"), 10) == expected


class Brightness:
    """An encoder whose arithmetic can be stated in a line. It counts its frames."""

    def __init__(self, has_motion):
        inputs = {"previous": TensorSpec((-1, 1), np.dtype("f"))} if has_motion else {}
        self.network, self.frames = SimpleNamespace(inputs=inputs), 0

    def run(self, parts):
        (part,) = parts
        self.frames += len(part["input"])
        level = part["input"][:, 0, 0, :1].astype("f")
        return {"features": level + 2 * part.get("previous", 0), "described": level}


class Rise:
    def run(self, parts, fetch):
        before, after = parts[0]["input"][0, :, 0]
        return {"logits": np.array([[before + 0.5, after]])}


def analyser_of(encoder, judge=None, **settings):
    framing = Framing(size_hw=(16, 16))
    analysis = Analysis(rate_hz=10, framing=framing, context_s=1, settings=settings)
    return BoundaryAnalyser(
        analysis, {"boundaries": encoder, "boundaries.judge": judge or Rise()}, live=False
    )


def frame(level):
    return np.full((1, 1, 3), level, np.uint8)


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=30),
    st.sampled_from([1, 2, 4]),
    st.booleans(),
    st.sampled_from(["peaks", "runs"]),
)
def test_streaming_finds_what_whole_windows_would(levels, side, has_motion, picking):
    encoder = Brightness(has_motion)
    analyser, spans = analyser_of(encoder, side=side, picking=picking), []
    for level in [*levels, None]:
        oldest = analyser.oldest_tick
        found = analyser.finish() if level is None else analyser.add(frame(level))
        assert all(oldest <= span.start_tick == span.end_tick for span in found)
        spans += found

    def feature(tick):
        tick = min(max(tick, has_motion), len(levels) - 1)
        return levels[tick] + 2 * has_motion * levels[tick - 1]

    margins = [
        np.mean([feature(tick + step) - feature(tick - step) for step in range(1, side + 1)]) - 0.5
        for tick in range(len(levels))
    ]
    expected = pick(margins, BoundarySettings(picking=picking), 10)
    assert [span.start_tick for span in spans] == expected
    assert all(span.score >= 0.5 for span in spans)
    assert encoder.frames == len(levels)


@pytest.mark.parametrize("picking", ["peaks", "runs"])
def test_memory_and_delay_are_bounded_though_every_tick_is_over_the_threshold(picking):
    class Always:
        def run(self, parts, fetch):
            return {"logits": np.array([[0.0, 1.0]])}

    analyser, sizes = analyser_of(Brightness(True), Always(), picking=picking), []
    for tick in range(1000):
        analyser.add(frame(tick % 7))
        assert tick - analyser.oldest_tick < 140
        sizes.append(len(pickle.dumps((analyser._window, analyser._picker))))
    assert max(sizes[500:]) <= max(sizes[:500]) + 8
