"""Taking several sources through one chain: their work is batched, and none holds up another."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter

from .chain import Chain
from .lanes import FileLane, Lane, LiveLane
from .live import LiveSettings, LiveSource
from .reading import AnySource, Arrival
from .results import FrameResult
from .skeleton.keypoint_files import KeypointFrame

_IDLE_S = 0.1
# How long cameras get to hang up properly. One that is frozen is not waited for.
_HANG_UP_S = 1.0


def run_sources(
    chain: Chain,
    sources: Iterable[AnySource | LiveSource],
    at_once: int,
    live: LiveSettings | None = None,
    stopping: Callable[[], bool] = lambda: False,
) -> Iterator[FrameResult]:
    """Yield each source's results in order, until all have ended or `stopping` says so.

    `at_once` is the most frames in a batch, and the most files that are open. Live sources are
    always open.
    """
    wall_s, start = chain.timings.wall_s, perf_counter()
    schedule = _Schedule(chain, at_once)
    try:
        schedule.add(sources, live or LiveSettings())
        while schedule.has_work() and not stopping():
            for result in schedule.turn():
                chain.timings.wall_s = wall_s + perf_counter() - start
                yield result
        yield from (lane.notice(is_last=True) for lane in schedule.lanes if not lane.finished)
    finally:
        schedule.close()


class _Schedule:
    """A round robin: a lane that has had its turn goes to the back."""

    def __init__(self, chain: Chain, at_once: int) -> None:
        self._chain, self._at_once = chain, at_once
        self._cameras: list[LiveLane] = []
        self._files: deque[AnySource] = deque()
        self._arrived = threading.Event()
        self.lanes: deque[Lane] = deque()

    def add(self, sources: Iterable[AnySource | LiveSource], live: LiveSettings) -> None:
        for source in sources:
            if isinstance(source, LiveSource):
                self._cameras.append(LiveLane(self._chain, source, live, self._arrived.set))
                self.lanes.append(self._cameras[-1])
            else:
                self._files.append(source)

    def has_work(self) -> bool:
        return bool(self.lanes or self._files)

    def turn(self) -> Iterator[FrameResult]:
        # Files alone go in lockstep, so that their batches are the same every time.
        wake = self._arrived.set if self._cameras else None
        while self._files and len(self.lanes) - len(self._cameras) < self._at_once:
            self.lanes.append(FileLane(self._chain, self._files.popleft(), wake))
        self._arrived.clear()
        due: list[tuple[Lane, Arrival]] = []
        for _ in range(len(self.lanes)):
            lane = self.lanes[0]
            self.lanes.rotate(-1)
            if arrival := (yield from lane.advance()):
                due.append((lane, arrival))
                if len(due) == self._at_once:
                    break
        ticking = [(lane, arrival) for lane, arrival in due if arrival.advance.ticks]
        for keypoints in (False, True):
            yield from self._step(
                [pair for pair in ticking if isinstance(pair[1].frame, KeypointFrame) == keypoints]
            )
        for lane, arrival in due:
            if not arrival.advance.ticks:  # Only an analysis wants it.
                yield lane.result(arrival, None, 0.0)
        finished = [lane for lane in self.lanes if lane.finished]
        for lane in finished:
            lane.close()
            self.lanes.remove(lane)
        if self._cameras and not due and not finished:
            self._arrived.wait(_IDLE_S)

    def close(self) -> None:
        for lane in self.lanes:
            lane.close()
        deadline_s = time.monotonic() + _HANG_UP_S
        for camera in self._cameras:
            camera.reader.join(deadline_s)

    def _step(self, due: Sequence[tuple[Lane, Arrival]]) -> Iterator[FrameResult]:
        if not due:
            return
        start = perf_counter()
        found = self._chain.step([lane.step_for(arrival) for lane, arrival in due])
        busy_s = perf_counter() - start
        for (lane, arrival), people in zip(due, found, strict=True):
            yield lane.result(arrival, people, busy_s)
