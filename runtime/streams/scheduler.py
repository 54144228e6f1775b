"""Taking several sources through one chain: their work is batched, and none holds up another."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import perf_counter

from ..bundle.model import Work
from ..keypoints.file import KeypointFrame
from ..live import LiveSettings, LiveSource
from ..people.chain import Chain
from ..results import FrameResult
from .reader import AnySource
from .stream import Entry, FileLane, Lane, LiveLane

_IDLE_S = 0.1
# How long cameras get to hang up properly. One that is frozen is not waited for.
_HANG_UP_S = 1.0
# Frames that wait for earlier ones to leave the GPU. Each holds its picture.
_MOST_WAITING = 128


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
    outbox = schedule.outbox
    try:
        schedule.add(sources, live or LiveSettings())
        while schedule.has_work() and not stopping():
            schedule.advance()
            while outbox and outbox[0].done:
                entry = outbox.popleft()
                if result := entry.report(entry):
                    chain.timings.wall_s = wall_s + perf_counter() - start
                    yield result
        yield from (lane.notice(is_last=True) for lane in schedule.unfinished())
    finally:
        schedule.close()


class _Schedule:
    """Each round asks the lanes in turn for a frame, and makes a batch of those that it gets.

    On a GPU, the next batch is started whenever the oldest is about to wait with nothing queued
    behind it. Results leave through `outbox`, in an order that does not depend on that.
    """

    def __init__(self, chain: Chain, at_once: int) -> None:
        self._chain, self._at_once = chain, at_once
        self._cameras: list[LiveLane] = []
        self._files: deque[AnySource] = deque()
        self._arrived = threading.Event()
        self._lanes: deque[Lane] = deque()
        # The round in progress: how many lanes it has yet to ask, and the frames that it has.
        self._unasked = 0
        self._due: list[Entry] = []
        # The batches in progress, each with whether it has work on the GPU, and how many have.
        self._batches: deque[tuple[Work[None], bool]] = deque()
        self._submitted = 0
        self.outbox: deque[Entry] = deque()
        # The time between calls of `advance` is the caller's, and no part of a frame's latency.
        self._away_s, self._left_at = 0.0, perf_counter()

    def add(self, sources: Iterable[AnySource | LiveSource], live: LiveSettings) -> None:
        for source in sources:
            if isinstance(source, LiveSource):
                self._cameras.append(LiveLane(self._chain, source, live, self._arrived.set))
                self._lanes.append(self._cameras[-1])
            else:
                self._files.append(source)

    def has_work(self) -> bool:
        return bool(self._lanes or self._files or self.outbox)

    def advance(self) -> None:
        """Go on until there may be something to report."""
        batches, outbox = self._batches, self.outbox
        self._away_s += perf_counter() - self._left_at
        if not batches:
            self._gather()
        while batches and not outbox[0].done:
            if self._chain.overlaps and self._submitted == 1 and batches[0][1]:
                self._gather()
            work, submitted = batches.popleft()
            self._submitted -= submitted
            self._resume(work)
        self._left_at = perf_counter()

    def unfinished(self) -> list[Lane]:
        waiting = [entry.lane for entry in (*self.outbox, *self._due)]
        return [lane for lane in dict.fromkeys([*self._lanes, *waiting]) if not lane.finished]

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()
        deadline_s = time.monotonic() + _HANG_UP_S
        for camera in self._cameras:
            camera.reader.join(deadline_s)

    def _gather(self) -> None:
        """Go on with the round. It waits for a frame only when there is nothing else to do."""
        lanes, due, outbox = self._lanes, self._due, self.outbox
        if not self._unasked:
            wake = self._arrived.set if self._cameras else None
            while self._files and len(lanes) - len(self._cameras) < self._at_once:
                lanes.append(FileLane(self._chain, self._files.popleft(), wake))
            if wake:
                self._arrived.clear()
            self._unasked = len(lanes)
        # Files alone go in lockstep, so that their batches are the same every time.
        lockstep, idle = not self._cameras, not outbox
        while self._unasked and len(due) < self._at_once:
            lane = lanes[0]
            entry = lane.take(wait=lockstep and idle)
            if entry:
                (outbox if entry.done else due).append(entry)
            if lane.exhausted:
                lanes.popleft().close()
                idle = idle and lockstep  # Another file can be opened at once.
            elif entry and entry.done:
                if idle or len(outbox) >= _MOST_WAITING:
                    return
                continue
            elif entry or not lockstep:
                lanes.rotate(-1)
            else:
                return
            self._unasked -= 1
        self._unasked, self._due = 0, []
        if due:
            self._start(due)
        elif idle and not lockstep and not outbox:
            self._arrived.wait(_IDLE_S)

    def _start(self, due: Sequence[Entry]) -> None:
        filmed: list[Entry] = []
        keypoints: list[Entry] = []
        for entry in due:
            assert entry.arrival
            if not entry.arrival.advance.ticks:  # Only an analysis wants it.
                entry.done = True
            elif isinstance(entry.arrival.frame, KeypointFrame):
                keypoints.append(entry)
            else:
                filmed.append(entry)
        self.outbox += due
        for entries in filter(None, (filmed, keypoints)):
            self._resume(self._batch(entries))

    def _batch(self, entries: Sequence[Entry]) -> Work[None]:
        start = perf_counter() - self._away_s
        steps = [entry.lane.step_for(entry) for entry in entries]
        found = yield from self._chain.work(steps)
        busy_s = perf_counter() - self._away_s - start
        for entry, step, people in zip(entries, steps, found, strict=True):
            entry.left_out = step.left_out
            entry.people, entry.busy_s, entry.done = people, busy_s, True

    def _resume(self, work: Work[None]) -> None:
        if (submitted := next(work, None)) is not None:
            self._batches.append((work, submitted))
            self._submitted += submitted
