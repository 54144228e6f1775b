"""One source on its way through the chain: its memory, its tubes, and its results."""

from __future__ import annotations

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

from ..analyses.runner import AnalysisRunner
from ..bundle.settings import MAX_PEOPLE
from ..keypoints.file import KeypointFrame
from ..linking.timeline import Timeline
from ..live import LiveSettings, LiveSource
from ..live.capture import Capture
from ..live.connection import explain
from ..live.queues import Outage
from ..live.reader import LiveReader
from ..people.chain import Chain, Step
from ..results import Event, FrameResult, People
from .reader import AnySource, LookAhead, PreparedFrame, Preprocessor, Reader
from .ticks import STILLS_APART_S, RateCheck

logger = logging.getLogger(__name__)

_HEARTBEAT_S = 1.0
# A crowd comes and goes from tick to tick. It is logged again after this long without one.
_CROWD_GONE_S = 3600.0


@dataclass(slots=True)
class Entry:
    """A frame, or news of its source, from when its lane gives it until it is reported.

    A lane may give the next entries meanwhile. So whatever shows in a result is left to `report`.
    """

    lane: Lane
    report: Callable[[Entry], FrameResult | None]
    arrival: PreparedFrame | None = None
    done: bool = True  # False while it needs a network.
    # Without them, a frame carries those of the last tick.
    people: People | None = None
    left_out: int = 0
    busy_s: float = 0.0


class Lane(ABC):
    exhausted = False  # It has given its last entry.
    finished = False  # That has been reported.

    def __init__(self, chain: Chain, name: str, live: bool) -> None:
        manifest = chain.manifest
        self._chain = chain
        self._follows_people = manifest.tracks_people
        self._rate = RateCheck() if chain.labels or manifest.analyses else None
        self._crowded_s = -math.inf
        self._memory = chain.new_memory()
        self._preparer = Preprocessor(manifest, chain.pixels)
        self._analyses = AnalysisRunner(name, manifest.analyses, chain.models, live)
        self._timeline = Timeline(name, chain.labels, manifest.linking, manifest.rate_hz, live=live)
        self._latest = FrameResult(name, 0, 0.0, (0, 0), People.nobody(chain.labels))

    @abstractmethod
    def take(self, wait: bool) -> Entry | None:
        """The next entry, if there is one. Only a file can be waited for."""

    @abstractmethod
    def close(self) -> None: ...

    def step_for(self, entry: Entry) -> Step:
        arrival = entry.arrival
        assert arrival and arrival.content
        if arrival.advance.fresh:
            self._memory = self._chain.new_memory(self._memory.tracker.ids)
        size_hw, ticks = arrival.frame.size_hw, arrival.advance.ticks
        return Step(self._memory, arrival.content, size_hw, ticks, arrival.future_frames)

    def _result(self, entry: Entry) -> FrameResult:
        """Link a frame."""
        arrival, timings = entry.arrival, self._chain.timings
        assert arrival
        frame = arrival.frame
        people, left_out = entry.people, entry.left_out
        if people is None:
            people, left_out = self._latest.people, self._latest.left_out
        if left_out:
            self._note_crowd(frame.time_s, left_out)
        start = perf_counter()
        self._analyses.add(frame.index, frame.time_s, arrival.samples, timings)
        if self.finished:
            self._analyses.finish(timings)
        analysed = perf_counter()
        if arrival.advance.fresh:
            self._timeline.close_tubes()
        if self._follows_people:
            self._timeline.add(frame.index, frame.time_s, people, arrival.advance.ticks)
        if self.finished:
            self._timeline.close_tubes()
        busy_s = entry.busy_s + timings.add("linking", analysed) - start
        timings.seconds["decode"] += arrival.decode_s
        timings.seconds["resize"] += arrival.resize_s
        timings.frames += 1
        self._latest = FrameResult(
            self._latest.source,
            frame.index,
            frame.time_s,
            frame.size_hw,
            people,
            **self._take(),
            latency_ms=1000 * (arrival.decode_s + arrival.resize_s + busy_s),
            picture=None if isinstance(frame, KeypointFrame) else frame,
            is_last=self.finished,
            left_out=left_out,
            too_slow=self._is_too_slow(arrival),
        )
        return self._latest

    def _note_crowd(self, time_s: float, left_out: int) -> None:
        if time_s - self._crowded_s > _CROWD_GONE_S:
            logger.warning(
                "%s has more people than detector.max_people from %.1f s on, so the least certain "
                "are left out (%d now). It can be up to %d.",
                *(self._latest.source, time_s, left_out, MAX_PEOPLE),
            )
        self._crowded_s = time_s

    def _is_too_slow(self, arrival: PreparedFrame) -> bool:
        if not self._rate:
            return False
        self._rate.add(arrival.frame.time_s, arrival.advance.fresh)
        if self._rate.too_slow and not self._latest.too_slow:
            logger.warning(
                "%s gives a frame every %.1f s, which is too slow to recognise actions: they need "
                "%g frames a second or more. Rules on `person` still work.",
                *(self._latest.source, self._rate.interval_s, 1 / STILLS_APART_S),
            )
        return self._rate.too_slow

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
            left_out=0,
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

    def take(self, wait: bool) -> Entry | None:
        try:
            if not (wait or self._reader.ready()):
                return None
            arrival = self._reader.take()
        except Exception as error:
            self.exhausted = True
            return Entry(self, partial(self._give_up, error))
        if arrival is None:
            self.exhausted = self.finished = True
            return None
        self.exhausted = self._reader.at_end()
        report = self._last_result if self.exhausted else self._result
        return Entry(self, report, arrival, done=not arrival.needs_a_network)

    def close(self) -> None:
        self._reader.close()

    def _last_result(self, entry: Entry) -> FrameResult:
        self.finished = True
        return self._result(entry)

    def _give_up(self, error: Exception, _: Entry) -> FrameResult:
        if not self._beside_cameras:
            raise error
        self.finished = True
        notice, reason = self.notice(is_last=True), explain(error)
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

    def take(self, wait: bool) -> Entry | None:
        item = self.reader.take()
        if isinstance(item, Outage):
            return Entry(self, partial(self._go_offline, item))
        if item:
            report = partial(self._live_result, item.arrived_s)
            return Entry(self, report, item.arrival, done=not item.arrival.needs_a_network)
        if not self._online and time.monotonic() - self._noticed_s >= _HEARTBEAT_S:
            self._noticed_s = time.monotonic()
            return Entry(self, self._heartbeat)
        return None

    def notice(self, *, is_last: bool = False) -> FrameResult:
        self._noticed_s = time.monotonic()
        notice = super().notice(is_last=is_last)
        return self._dated(notice, notice.events)

    def close(self) -> None:
        self.reader.close()

    def _live_result(self, arrived_s: float, entry: Entry) -> FrameResult:
        self._arrived_s = arrived_s
        result = self._result(entry)
        self._dropped = result.frame - self._frames
        self._frames += 1
        events = result.events
        if not self._online:
            logger.info("%s is online, at %dx%d.", self._name, *result.size_hw[::-1])
            self._online, self._reason = True, None
            events = [Event("online", self._name, result.time_s), *events]
        latency_ms = 1000 * (time.monotonic() - arrived_s)
        return self._dated(replace(result, latency_ms=latency_ms), events)

    def _heartbeat(self, _: Entry) -> FrameResult | None:
        """So that whoever takes the results can tell a run with no cameras from one that hangs."""
        return None if self._online else self.notice()

    def _go_offline(self, outage: Outage, _: Entry) -> FrameResult | None:
        if outage.reason != self._reason:
            logger.warning("%s is offline: %s. Reconnecting.", self._name, outage.reason)
        self._reason = outage.reason
        if self._online is False:
            return None
        self._online, self._arrived_s = False, outage.arrived_s
        self._latest = replace(self._latest, time_s=outage.time_s)
        notice = self.notice()
        offline = Event("offline", self._name, outage.time_s, reason=outage.reason)
        return self._dated(notice, [*notice.events, offline])

    def _dated(self, result: FrameResult, events: list[Event]) -> FrameResult:
        # From the wall clock each time, which a board with no battery sets long after it starts.
        unix_s = time.time() - (time.monotonic() - self._arrived_s)
        events = [replace(e, unix_s=unix_s - (result.time_s - e.time_s)) for e in events]
        return replace(result, events=events, unix_s=unix_s, dropped=self._dropped)
