"""One source's state, and its results: each frame's people become tubes, segments and events."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

from ..analyses.runner import AnalysisRunner
from ..bundle.settings import MAX_PEOPLE
from ..keypoints.frame import KeypointFrame
from ..linking.timeline import Timeline
from ..live.queues import Outage
from ..people.chain import Chain, Step
from ..results import Event, FrameResult, People
from ..rules.events import SourceRules
from .reader import PreparedFrame
from .ticks import STILLS_APART_S, RateCheck

logger = logging.getLogger(__name__)

_HEARTBEAT_S = 1.0
# A crowd comes and goes from tick to tick. It is logged again after this long without one.
_CROWD_GONE_S = 3600.0


class Stream:
    """`step` may run some frames ahead of `result`, so only `result` changes what is reported."""

    def __init__(self, chain: Chain, name: str, rules: SourceRules, live: bool) -> None:
        manifest = chain.manifest
        self._chain, self._name, self._rules, self._live = chain, name, rules, live
        self._memory = chain.new_memory()
        self._tracks_people = manifest.tracks_people
        self._analyses = AnalysisRunner(name, manifest.analyses, chain.models, live)
        self._timeline = Timeline(name, chain.labels, manifest.linking, manifest.rate_hz, live=live)
        self._latest = FrameResult(name, 0, 0.0, (0, 0), People.nobody(chain.labels))
        self._rate = RateCheck() if chain.labels or manifest.analyses else None
        self._crowded_s = -math.inf
        # The rest is a live source's. It is neither online nor offline before its first attempt.
        self._online: bool | None = None
        self._reason: str | None = None
        self._frames = 0
        self._arrived_s = self._noticed_s = time.monotonic()

    def step(self, prepared: PreparedFrame) -> Step:
        """What the chain is to do for a frame that stands for a tick."""
        assert prepared.content
        if prepared.advance.fresh:
            self._memory = self._chain.new_memory(self._memory.tracker.ids)
        size_hw, ticks = prepared.frame.size_hw, prepared.advance.ticks
        return Step(self._memory, prepared.content, size_hw, ticks, prepared.future_frames)

    def result(
        self, prepared: PreparedFrame, step: Step | None, busy_s: float, is_last: bool
    ) -> FrameResult:
        """`step` is the finished one. A frame that has none carries the last tick's people."""
        frame, advance, timings = prepared.frame, prepared.advance, self._chain.timings
        seen = step or self._latest
        if seen.left_out:
            self._note_crowd(frame.time_s, seen.left_out)

        start = perf_counter()
        self._analyses.add(frame.index, frame.time_s, prepared.samples, timings)
        if is_last:
            self._analyses.finish(timings)

        analysed = perf_counter()
        if advance.fresh:
            self._timeline.close_tubes()
        if self._tracks_people:
            self._timeline.add(frame.index, frame.time_s, seen.people, advance.ticks)
        if is_last:
            self._timeline.close_tubes()
        busy_s += timings.add("linking", analysed) - start
        timings.seconds["decode"] += prepared.decode_s
        timings.seconds["resize"] += prepared.resize_s
        timings.frames += 1

        result = FrameResult(
            self._name,
            frame.index,
            frame.time_s,
            frame.size_hw,
            seen.people,
            **self._final(),
            latency_ms=1000 * (prepared.decode_s + prepared.resize_s + busy_s),
            picture=None if isinstance(frame, KeypointFrame) else frame,
            is_last=is_last,
            left_out=seen.left_out,
            too_slow=self._is_too_slow(prepared),
        )
        if self._live:
            result = self._as_live(result, prepared.arrived_s)
        self._latest = result
        return self._rules.apply(result, advance)

    def notice(self, events: Sequence[Event] = (), *, is_last: bool = False) -> FrameResult:
        """Close the open tubes, with no frame to carry them."""
        self._timeline.close_tubes()
        self._analyses.finish(self._chain.timings)
        self._noticed_s = time.monotonic()
        self._latest = replace(
            self._latest,
            people=People.nobody(self._chain.labels),
            **self._final(events),
            latency_ms=0.0,
            picture=None,
            unix_s=self._unix_s() if self._live else None,
            is_frame=False,
            is_last=is_last,
            left_out=0,
        )
        return self._rules.apply(self._latest)

    def offline(self, outage: Outage) -> FrameResult | None:
        """A camera's outage. Only the first attempt that fails is an event."""
        if outage.reason != self._reason:
            logger.warning("%s is offline: %s. Reconnecting.", self._name, outage.reason)
        self._reason = outage.reason
        if self._online is False:
            return None
        self._online, self._arrived_s = False, outage.arrived_s
        self._latest = replace(self._latest, time_s=outage.time_s)
        return self.notice([Event("offline", self._name, outage.time_s, reason=outage.reason)])

    def failed(self, reason: str) -> FrameResult:
        """A file that cannot be read on goes offline for good."""
        logger.error("The rest of %s is left out: %s.", self._name, reason)
        offline = Event("offline", self._name, self._latest.time_s, reason=reason)
        return self.notice([offline], is_last=True)

    def owes_heartbeat(self) -> bool:
        """So that whoever takes the results can tell a run with no cameras from one that hangs."""
        return not self._online and time.monotonic() - self._noticed_s >= _HEARTBEAT_S

    def _final(self, others: Sequence[Event] = ()) -> dict[str, Any]:
        (tubes, events), (segments, more) = self._timeline.take(), self._analyses.take()
        return {"tubes": tubes, "segments": segments, "events": [*events, *more, *others]}

    def _as_live(self, result: FrameResult, arrived_s: float) -> FrameResult:
        events, dropped = result.events, result.frame - self._frames
        self._frames += 1
        self._arrived_s = arrived_s
        if not self._online:
            logger.info("%s is online, at %dx%d.", self._name, *result.size_hw[::-1])
            self._online, self._reason = True, None
            events = [Event("online", self._name, result.time_s), *events]
        latency_ms = 1000 * (time.monotonic() - arrived_s)
        return replace(
            result, events=events, latency_ms=latency_ms, unix_s=self._unix_s(), dropped=dropped
        )

    def _unix_s(self) -> float:
        # From the wall clock each time, which a board with no battery sets long after it starts.
        return time.time() - (time.monotonic() - self._arrived_s)

    def _note_crowd(self, time_s: float, left_out: int) -> None:
        if time_s - self._crowded_s > _CROWD_GONE_S:
            logger.warning(
                "%s has more people than detector.max_people from %.1f s on, so the least certain "
                "are left out (%d now). It can be up to %d.",
                *(self._name, time_s, left_out, MAX_PEOPLE),
            )
        self._crowded_s = time_s

    def _is_too_slow(self, prepared: PreparedFrame) -> bool:
        if not self._rate:
            return False
        self._rate.add(prepared.frame.time_s, prepared.advance.fresh)
        if self._rate.too_slow and not self._latest.too_slow:
            logger.warning(
                "%s gives a frame every %.1f s, which is too slow to recognise actions: they need "
                "%g frames a second or more. Rules on `person` still work.",
                *(self._name, self._rate.interval_s, 1 / STILLS_APART_S),
            )
        return self._rate.too_slow
