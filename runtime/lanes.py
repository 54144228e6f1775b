"""One source on its way through the chain: its memory, its tubes, and its results."""

from __future__ import annotations

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeAlias

from .analyses.following import Following
from .chain import Chain, Step
from .live import LiveSettings, LiveSource
from .live.capture import Capture
from .live.connection import explain
from .live.queues import Outage
from .live.reader import LiveReader
from .look_ahead import LookAhead
from .reading import AnySource, Arrival, Preparer, Reader
from .results import Event, FrameResult, People
from .skeleton.keypoint_files import KeypointFrame
from .timeline import Timeline

logger = logging.getLogger(__name__)

# Yields the results that need no network, and returns the next frame that does, if it is there.
Advancing: TypeAlias = Generator[FrameResult, None, Arrival | None]

_HEARTBEAT_S = 1.0


class Lane(ABC):
    finished = False

    def __init__(self, chain: Chain, name: str, live: bool) -> None:
        manifest = chain.manifest
        self._chain = chain
        self._memory = chain.new_memory()
        self._preparer = Preparer(manifest, chain.pixels)
        self._analyses = Following(name, manifest.analyses, chain.models, live)
        self._timeline = Timeline(name, chain.labels, manifest.linking, manifest.rate_hz, live=live)
        self._latest = FrameResult(name, 0, 0.0, (0, 0), People.nobody(chain.labels))

    @abstractmethod
    def advance(self) -> Advancing: ...

    @abstractmethod
    def close(self) -> None: ...

    def step_for(self, arrival: Arrival) -> Step:
        assert arrival.content
        if arrival.advance.fresh:
            self._timeline.close_tubes()
            self._memory = self._chain.new_memory(self._memory.tracker.next_id)
        size_hw, ticks = arrival.frame.size_hw, arrival.advance.ticks
        return Step(self._memory, arrival.content, size_hw, ticks, arrival.following)

    def result(self, arrival: Arrival, people: People | None, busy_s: float) -> FrameResult:
        """Link a frame. Without `people`, it carries those of the last tick."""
        frame, timings = arrival.frame, self._chain.timings
        people = self._latest.people if people is None else people
        start = perf_counter()
        self._analyses.add(frame.index, frame.time_s, arrival.samples, timings)
        if self.finished:
            self._analyses.finish(timings)
        analysed = perf_counter()
        if self._chain.manifest.follows_people:
            self._timeline.add(frame.index, frame.time_s, people, arrival.advance.ticks)
        if self.finished:
            self._timeline.close_tubes()
        busy_s, linking_s = busy_s + analysed - start, perf_counter() - analysed
        timings.seconds["decode"] += arrival.decode_s
        timings.seconds["resize"] += arrival.resize_s
        timings.seconds["linking"] += linking_s
        timings.frames += 1
        self._latest = FrameResult(
            self._latest.source,
            frame.index,
            frame.time_s,
            frame.size_hw,
            people,
            **self._take(),
            latency_ms=1000 * (arrival.decode_s + arrival.resize_s + busy_s + linking_s),
            picture=None if isinstance(frame, KeypointFrame) else frame,
            is_last=self.finished,
        )
        return self._latest

    def notice(self, *, is_last: bool = False) -> FrameResult:
        """Close the open tubes, with no frame to carry them."""
        self._timeline.close_tubes()
        self._analyses.finish(self._chain.timings)
        self._latest = replace(
            self._latest,
            people=People.nobody(self._chain.labels),
            **self._take(),
            latency_ms=0.0,
            picture=None,
            is_frame=False,
            is_last=is_last,
        )
        return self._latest

    def _take(self) -> dict[str, Any]:
        (tubes, events), (segments, more) = self._timeline.take(), self._analyses.take()
        return {"tubes": tubes, "segments": segments, "events": events + more}


class FileLane(Lane):
    """Every frame is processed.

    Beside cameras there is a `wake`, which is called when a frame is ready. The lane then neither
    waits nor fails: a file that cannot be read on goes offline for good.
    """

    def __init__(self, chain: Chain, source: AnySource, wake: Callable[[], None] | None) -> None:
        super().__init__(chain, source.name, live=False)
        self._beside_cameras = wake is not None
        reader, ahead = Reader(source, self._preparer, wake), chain.look_ahead_ticks
        self._reader = LookAhead(reader, ahead, source.name) if ahead else reader

    def advance(self) -> Advancing:
        while not self.finished:
            try:
                if self._beside_cameras and not self._reader.ready():
                    break
                arrival = self._reader.take()
            except Exception as error:
                if not self._beside_cameras:
                    raise
                yield self._give_up(explain(error))
                break
            if arrival is None:
                self.finished = True
            elif arrival.needs_a_network:
                return arrival
            else:
                yield self.result(arrival, None, 0.0)
        return None

    def result(self, arrival: Arrival, people: People | None, busy_s: float) -> FrameResult:
        self.finished = self._reader.at_end()
        return super().result(arrival, people, busy_s)

    def close(self) -> None:
        self._reader.close()

    def _give_up(self, reason: str) -> FrameResult:
        self.finished = True
        notice = self.notice(is_last=True)
        logger.error("The rest of %s is left out: %s.", notice.source, reason)
        offline = Event("offline", notice.source, notice.time_s, reason=reason)
        return replace(notice, events=[*notice.events, offline])


class LiveLane(Lane):
    """It takes whatever has arrived, and tells when its source comes and goes."""

    def __init__(
        self, chain: Chain, source: LiveSource, settings: LiveSettings, wake: Callable[[], None]
    ) -> None:
        super().__init__(chain, source.name, live=True)
        self._name = source.name
        self._online: bool | None = None  # Unknown until the first attempt has an outcome.
        self._reason: str | None = None
        self._frames = self._dropped = 0
        self._arrived_s = self._noticed_s = time.monotonic()
        self.reader = LiveReader(Capture(source, settings), self._preparer, wake)

    def advance(self) -> Advancing:
        while item := self.reader.take():
            if isinstance(item, Outage):
                yield from self._go_offline(item)
                continue
            self._arrived_s = item.arrived_s
            if item.arrival.needs_a_network:
                return item.arrival
            yield self.result(item.arrival, None, 0.0)
        # So that whoever takes the results can tell a run with no cameras from one that hangs.
        if not self._online and time.monotonic() - self._noticed_s >= _HEARTBEAT_S:
            yield self.notice()
        return None

    def result(self, arrival: Arrival, people: People | None, busy_s: float) -> FrameResult:
        result = super().result(arrival, people, busy_s)
        self._dropped = result.frame - self._frames
        self._frames += 1
        events = result.events
        if not self._online:
            logger.info("%s is online, at %dx%d.", self._name, *result.size_hw[::-1])
            self._online, self._reason = True, None
            events = [Event("online", self._name, result.time_s), *events]
        latency_ms = 1000 * (time.monotonic() - self._arrived_s)
        return self._dated(replace(result, latency_ms=latency_ms), events)

    def notice(self, *, is_last: bool = False) -> FrameResult:
        self._noticed_s = time.monotonic()
        notice = super().notice(is_last=is_last)
        return self._dated(notice, notice.events)

    def close(self) -> None:
        self.reader.close()

    def _go_offline(self, outage: Outage) -> Generator[FrameResult]:
        if outage.reason != self._reason:
            logger.warning("%s is offline: %s. Reconnecting.", self._name, outage.reason)
        self._reason = outage.reason
        if self._online is not False:
            self._online, self._arrived_s = False, outage.arrived_s
            self._latest = replace(self._latest, time_s=outage.time_s)
            notice = self.notice()
            offline = Event("offline", self._name, outage.time_s, reason=outage.reason)
            yield self._dated(notice, [*notice.events, offline])

    def _dated(self, result: FrameResult, events: list[Event]) -> FrameResult:
        # From the wall clock each time, which a board with no battery sets long after it starts.
        unix_s = time.time() - (time.monotonic() - self._arrived_s)
        events = [replace(e, unix_s=unix_s - (result.time_s - e.time_s)) for e in events]
        return replace(result, events=events, unix_s=unix_s, dropped=self._dropped)
