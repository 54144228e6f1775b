"""Taking several sources through one chain in lockstep, so that their work is batched."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from time import perf_counter

from .chain import Chain, Step
from .reading import AnySource, Arrival, Reader
from .results import FrameResult, People
from .skeleton.keypoint_files import KeypointFile, KeypointFrame
from .ticks import TickClock
from .timeline import Timeline


class _Lane:
    """One source on its way through the chain."""

    def __init__(self, chain: Chain, source: AnySource) -> None:
        manifest = chain.manifest
        self._chain = chain
        self._name = source.name
        self._memory = chain.new_memory()
        self._timeline = Timeline(source.name, chain.labels, manifest.linking, manifest.rate_hz)
        self._people: People | None = None
        self.reader = Reader(
            source, TickClock(manifest.rate_hz, manifest.tracking.reset_gap_s), chain.pixels
        )

    def step_for(self, arrival: Arrival) -> Step:
        assert arrival.content
        if arrival.advance.fresh:
            self._timeline.close_tubes()
            self._memory = self._chain.new_memory(self._memory.tracker.next_id)
        return Step(self._memory, arrival.content, arrival.frame.size_hw, arrival.advance.ticks)

    def result(self, arrival: Arrival, people: People | None, busy_s: float) -> FrameResult:
        """Link a frame. Without `people`, it carries those of the last tick."""
        frame, timings = arrival.frame, self._chain.timings
        self._people = self._people if people is None else people
        assert self._people is not None
        last = self.reader.at_end()
        start = perf_counter()
        self._timeline.add(frame.index, frame.time_s, self._people, arrival.advance.ticks)
        if last:
            self._timeline.close_tubes()
        linking_s = perf_counter() - start
        timings.seconds["decode"] += arrival.decode_s
        timings.seconds["resize"] += arrival.resize_s
        timings.seconds["linking"] += linking_s
        timings.frames += 1
        return FrameResult(
            self._name,
            frame.index,
            frame.time_s,
            frame.size_hw,
            self._people,
            *self._timeline.take(),
            latency_ms=1000 * (arrival.decode_s + arrival.resize_s + busy_s + linking_s),
            picture=None if isinstance(frame, KeypointFrame) else frame,
        )


def run_sources(chain: Chain, sources: Iterable[AnySource], at_once: int) -> Iterator[FrameResult]:
    """Yield every frame of every source, each source's in order, with `at_once` of them open."""
    wall_s, start = chain.timings.wall_s, perf_counter()
    for _, alike in groupby(sources, key=lambda source: isinstance(source, KeypointFile)):
        for result in _run_alike(chain, deque(alike), at_once):
            chain.timings.wall_s = wall_s + perf_counter() - start
            yield result


def _run_alike(chain: Chain, waiting: deque[AnySource], at_once: int) -> Iterator[FrameResult]:
    lanes: list[_Lane] = []
    try:
        while lanes or waiting:
            while waiting and len(lanes) < at_once:
                lanes.append(_Lane(chain, waiting.popleft()))
            due: list[tuple[_Lane, Arrival]] = []
            for lane in list(lanes):
                while (arrival := lane.reader.take()) and not arrival.advance.ticks:
                    yield lane.result(arrival, None, 0.0)
                if arrival:
                    due.append((lane, arrival))
                else:
                    lane.reader.close()
                    lanes.remove(lane)
            if due:
                start = perf_counter()
                found = chain.step([lane.step_for(arrival) for lane, arrival in due])
                busy_s = perf_counter() - start
                for (lane, arrival), people in zip(due, found, strict=True):
                    yield lane.result(arrival, people, busy_s)
    finally:
        for lane in lanes:
            lane.reader.close()
