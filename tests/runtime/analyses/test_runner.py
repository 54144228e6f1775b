import tracemalloc

import numpy as np
import pytest

from actedge.runtime.analyses.contract import Analysis, Framing, Sample, Span, ticks_of
from actedge.runtime.analyses.runner import AnalysisRunner
from actedge.runtime.streams.ticks import TickClock
from actedge.runtime.timings import Timings
from actedge.runtime.video import Frame

ANALYSIS = Analysis(rate_hz=5, framing=Framing(size_hw=(16, 16)), context_s=1)


class Scripted:
    """Gives `script[tick]` at each tick, and `script["end"]` at the end."""

    def __init__(self, script):
        self._script, self._tick = script, -1

    def add(self, frame):
        self._tick += 1
        self.oldest_tick = self._tick - 10
        return self._script.get(self._tick, [])

    def finish(self):
        return self._script.get("end", [])


@pytest.fixture
def analyse(monkeypatch):
    def run(script, times_s):
        rows = {"scripted": lambda *_: Scripted(script)}
        monkeypatch.setattr("actedge.runtime.analyses.runner.analysers", lambda: rows)
        following = AnalysisRunner("clip", {"scripted": ANALYSIS}, {}, live=False)
        clock, timings = TickClock(ANALYSIS.rate_hz, 2), Timings()
        for index, time_s in enumerate(times_s):
            advance = clock.advance(time_s, (1, 1))
            samples = {"scripted": Sample(None, advance)} if advance.ticks else {}
            following.add(index, time_s, samples, timings)
        following.finish(timings)
        return following.take()

    return run


def moments(segments):
    return [(s.start_frame, s.end_frame, round(s.start_s, 6), round(s.end_s, 6)) for s in segments]


def test_ticks_become_the_nearest_frames_and_stay_inside_the_video(analyse):
    script = {4: [Span("a", 1, 0.6, 3), Span("cut", 1, 2, 2)], "end": [Span("b", 1, -3, 99)]}
    segments, events = analyse(script, np.arange(20) / 10)
    assert moments(segments) == [(1, 6, 0.12, 0.6), (4, 4, 0.4, 0.4), (0, 19, 0, 1.9)]
    assert [event.type for event in events] == ["start", "end", "boundary", "start", "end"]


def test_a_gap_ends_one_analyser_and_starts_another(analyse):
    segments, _ = analyse({"end": [Span("a", 1, 0, 1)]}, [0, 0.2, 0.4, 10, 10.2])
    assert moments(segments) == [(0, 1, 0, 0.2), (3, 4, 10, 10.2)]


def test_an_announced_span_starts_once_and_costs_no_memory_however_long(analyse):
    script = {1: [Span("a", 1, 1, None)], "end": [Span("a", 1, 1, 9995)]}
    tracemalloc.start()
    segments, events = analyse(script, (n / 10 for n in range(20_000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (segments[0].start_frame, segments[0].end_s) == (2, 1999)
    assert [event.type for event in events] == ["start", "end"] and peak < 100_000


def test_a_slow_source_repeats_its_frames_on_the_grid():
    frames = [Frame(index, index * 0.4, (1, 1), None) for index in range(3)]
    ticks = [(round(time_s, 6), frame.index) for time_s, frame in ticks_of(ANALYSIS, frames)]
    assert ticks == [(0, 0), (0.2, 1), (0.4, 1), (0.6, 2), (0.8, 2)]


@pytest.mark.parametrize(
    ("scale_to", "scaled_hw"), [(None, (16, 16)), (20, (20, 40)), ((18, 24), (18, 24))]
)
def test_a_frame_is_scaled_and_its_middle_is_cut(scale_to, scaled_hw):
    framing, image = Framing(size_hw=(16, 16), scale_to=scale_to), np.zeros((40, 80, 3), np.uint8)
    image[:, 40:] = 255
    assert framing.scaled(image).shape[:2] == scaled_hw
    np.testing.assert_array_equal(framing(image)[0, :, 0] > 127, np.arange(16) >= 8)
