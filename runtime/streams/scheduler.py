"""The runtime's main loop: read every source, run the networks in batches, and report."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from time import perf_counter

from ..bundle.model import Work
from ..config import Config
from ..keypoints.frame import KeypointFrame
from ..live import LiveSource
from ..live.capture import Capture, LiveReader
from ..live.connection import explain
from ..live.queues import Outage
from ..people.chain import Chain, Step
from ..results import FrameResult
from ..rules.events import EventRules
from .reader import AnySource, LookAhead, PreparedFrame, Preprocessor, Reader
from .stream import Stream

_IDLE_S = 0.1
# How long cameras get to hang up properly. One that is frozen is not waited for.
_HANG_UP_S = 1.0
# Frames that wait for earlier ones to leave the GPU. Each holds its picture.
_MOST_WAITING = 128


def run_sources(
    chain: Chain,
    sources: Iterable[AnySource | LiveSource],
    at_once: int,
    rules: EventRules | None = None,
    stopping: Callable[[], bool] = lambda: False,
) -> Generator[FrameResult]:
    """Yield each source's results in order, until all have ended or `stopping` says so.

    `at_once` is the most frames in a batch, and the most files that are open. Live sources are
    always open.
    """
    wall_s, start = chain.timings.wall_s, perf_counter()
    batcher = _Batcher(chain, at_once, rules or EventRules(Config(), chain.labels, chain.manifest))
    queue = batcher.queue
    try:
        batcher.add(sources)
        while batcher.has_work() and not stopping():
            batcher.advance()
            while queue and queue[0].done:
                entry = queue.popleft()
                stream, item = entry.stream, entry.item
                result: FrameResult | None
                if isinstance(item, PreparedFrame):
                    result = stream.result(item, entry.step, entry.busy_s, entry.is_last)
                elif isinstance(item, Outage):
                    result = stream.offline(item)
                elif batcher.cameras:  # They go on without the file that failed.
                    result = stream.failed(explain(item))
                else:
                    raise item
                if result:
                    chain.timings.wall_s = wall_s + perf_counter() - start
                    yield result
            for stream in batcher.cameras:
                if stream.owes_heartbeat():
                    yield stream.notice()
        for stream in batcher.unfinished():
            yield stream.notice(is_last=True)
    finally:
        batcher.close()


@dataclass(slots=True)
class _Entry:
    """What a source gave, from when it is read until it is reported."""

    stream: Stream
    item: PreparedFrame | Outage | Exception
    is_last: bool = False
    done: bool = True  # False while it needs a network.
    step: Step | None = None
    busy_s: float = 0.0


class _Batcher:
    """Each round asks the sources in turn for a frame, and makes a batch of those that it gets.

    On a GPU, the next batch is started whenever the oldest is about to wait with nothing queued
    behind it. Entries leave through `queue`, in an order that does not depend on that.
    """

    def __init__(self, chain: Chain, at_once: int, rules: EventRules) -> None:
        self._chain, self._at_once, self._rules = chain, at_once, rules
        self.cameras: dict[Stream, LiveReader] = {}
        self._files: deque[AnySource] = deque()
        self._arrived = threading.Event()
        self._open: deque[tuple[Stream, LiveReader | Reader | LookAhead]] = deque()
        # The round in progress: how many sources it has yet to ask, and the frames that it has.
        self._unasked = 0
        self._due: list[_Entry] = []
        # The batches in progress, each with whether it has work on the GPU, and how many have.
        self._batches: deque[tuple[Work[None], bool]] = deque()
        self._submitted = 0
        self.queue: deque[_Entry] = deque()
        # The time between calls of `advance` is the caller's, and no part of a frame's latency.
        self._away_s, self._left_at = 0.0, perf_counter()

    def add(self, sources: Iterable[AnySource | LiveSource]) -> None:
        for source in sources:
            if isinstance(source, LiveSource):
                self._start_reading(source)
            else:
                self._files.append(source)

    def has_work(self) -> bool:
        return bool(self._open or self._files or self.queue)

    def advance(self) -> None:
        """Go on until there may be something to report."""
        batches, queue = self._batches, self.queue
        self._away_s += perf_counter() - self._left_at
        if not batches:
            self._gather()
        while batches and not queue[0].done:
            if self._chain.overlaps and self._submitted == 1 and batches[0][1]:
                self._gather()
            work, submitted = batches.popleft()
            self._submitted -= submitted
            self._resume(work)
        self._left_at = perf_counter()

    def unfinished(self) -> Iterable[Stream]:
        waiting = [entry.stream for entry in (*self.queue, *self._due)]
        return dict.fromkeys([*(stream for stream, _ in self._open), *waiting])

    def close(self) -> None:
        for _, reader in self._open:
            reader.close()
        deadline_s = time.monotonic() + _HANG_UP_S
        for camera in self.cameras.values():
            camera.join(deadline_s)

    def _start_reading(self, source: AnySource | LiveSource) -> None:
        chain, name = self._chain, source.name
        stream = Stream(chain, name, self._rules.of(name), isinstance(source, LiveSource))
        prepare = Preprocessor(chain.manifest, chain.image_ops)
        if isinstance(source, LiveSource):
            capture = Capture(source, self._rules.config.live)
            self.cameras[stream] = LiveReader(capture, prepare, self._arrived.set)
            self._open.append((stream, self.cameras[stream]))
        else:
            reader = Reader(source, prepare, self._arrived.set if self.cameras else None)
            ahead = chain.look_ahead_ticks
            self._open.append((stream, LookAhead(reader, ahead, name) if ahead else reader))

    def _gather(self) -> None:
        """Go on with the round. It waits for a frame only when there is nothing else to do."""
        sources, due, queue = self._open, self._due, self.queue
        if not self._unasked:
            while self._files and len(sources) - len(self.cameras) < self._at_once:
                self._start_reading(self._files.popleft())
            if self.cameras:
                self._arrived.clear()
            self._unasked = len(sources)
        # Files alone go in lockstep, so that their batches are the same every time.
        lockstep, idle = not self.cameras, not queue
        while self._unasked and len(due) < self._at_once:
            entry, exhausted = _take(*sources[0], wait=lockstep and idle)
            if entry:
                (queue if entry.done else due).append(entry)
            if exhausted:
                sources.popleft()[1].close()
                idle = idle and lockstep  # Another file can be opened at once.
            elif entry and entry.done:
                if idle or len(queue) >= _MOST_WAITING:
                    return
                continue
            elif entry or not lockstep:
                sources.rotate(-1)
            else:
                return
            self._unasked -= 1
        self._unasked, self._due = 0, []
        if due:
            self._start(due)
        elif idle and not lockstep and not queue:
            self._arrived.wait(_IDLE_S)

    def _start(self, due: Sequence[_Entry]) -> None:
        filmed: list[_Entry] = []
        keypoints: list[_Entry] = []
        for entry in due:
            assert isinstance(entry.item, PreparedFrame)
            if entry.item.advance.ticks:
                entry.step = entry.stream.step(entry.item)
                (keypoints if isinstance(entry.item.frame, KeypointFrame) else filmed).append(entry)
            else:  # Only an analysis wants it.
                entry.done = True
        self.queue += due
        for entries in filter(None, (filmed, keypoints)):
            self._resume(self._batch(entries))

    def _batch(self, entries: Sequence[_Entry]) -> Work[None]:
        start = perf_counter() - self._away_s
        steps = [entry.step for entry in entries if entry.step]
        found = yield from self._chain.work(steps)
        busy_s = perf_counter() - self._away_s - start
        for entry, step, people in zip(entries, steps, found, strict=True):
            step.people, entry.busy_s, entry.done = people, busy_s, True

    def _resume(self, work: Work[None]) -> None:
        if (submitted := next(work, None)) is not None:
            self._batches.append((work, submitted))
            self._submitted += submitted


def _take(
    stream: Stream, reader: LiveReader | Reader | LookAhead, wait: bool
) -> tuple[_Entry | None, bool]:
    """A source's next entry, if it has one, and whether it has no more. Only files can wait."""
    if isinstance(reader, LiveReader):
        item, is_last = reader.take(), False
    else:
        try:
            if not (wait or reader.ready()):
                return None, False
            item = reader.take()
        except Exception as error:
            return _Entry(stream, error, is_last=True), True
        is_last = reader.at_end()
    done = not (isinstance(item, PreparedFrame) and item.needs_a_network)
    return _Entry(stream, item, is_last, done) if item else None, is_last
