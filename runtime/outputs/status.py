"""What a run has seen so far. Inference writes it, and the listener and MQTT read it."""

from __future__ import annotations

import logging
import math
import threading
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ...common.secrets import redact
from ..results import FrameResult
from .names import as_utf8
from .records import event_record

logger = logging.getLogger(__name__)

LATENCY_BOUNDS_S = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0)
_RECENT_EVENTS = 50
# A fault that lasts is logged after a minute, two more, four more, and in the end once an hour.
_FIRST_SILENCE_S, _LONGEST_SILENCE_S = 60, 3600


@dataclass
class SourceStatus:
    name: str
    state: str = "connecting"  # Then "online" or "offline", and "stopped" in the end.
    reason: str | None = None
    frames: int = 0
    dropped: int = 0
    people: int = 0
    left_out: int = 0
    crowded_frames: int = 0
    too_slow: bool = False
    # Frames for each of LATENCY_BOUNDS_S and for those beyond, and the sum of all latencies.
    latencies: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_S) + 1))
    latency_sum_s: float = 0.0
    events: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # type, label, rule

    def summary(self) -> dict[str, Any]:
        reason = {"reason": self.reason} if self.state == "offline" else {}
        counts = {"frames": self.frames, "dropped": self.dropped}
        return {"source": self.name, "state": self.state, **reason, **counts}


class Status:
    """Readers take no lock, so that none can hold inference up. They copy what they iterate."""

    def __init__(self, sources: Iterable[str], stuck_s: float) -> None:
        self.sources = {source: SourceStatus(as_utf8(source)) for source in sources}
        self.recent: deque[dict[str, Any]] = deque(maxlen=_RECENT_EVENTS)
        self.output_stats: list[OutputStats] = []
        self._stuck_s = stuck_s
        self._last_result: float | None = None

    def new_output(self, name: str, *kinds: str) -> OutputStats:
        self.output_stats.append(stats := OutputStats(name, *kinds))
        return stats

    def write(self, result: FrameResult) -> None:
        self._last_result = time.monotonic()
        source = self.sources.get(result.source)
        if source is None:
            source = self.sources[result.source] = SourceStatus(as_utf8(result.source))
        source.dropped = max(source.dropped, int(result.dropped))
        source.people, source.left_out = len(result.people), result.left_out
        source.too_slow = result.too_slow and result.is_frame
        if result.is_frame:
            latency_s = result.latency_ms / 1000
            source.state = "online"
            source.frames += 1
            source.crowded_frames += bool(result.left_out)
            source.latencies[bisect_left(LATENCY_BOUNDS_S, latency_s)] += 1
            source.latency_sum_s += latency_s
        for event in result.events:
            record = event_record(event)
            self.recent.append(record)
            source.events[event.type, event.label or "", event.rule or ""] += 1
            if event.type == "offline":
                source.reason, source.state = record.get("reason"), "offline"
        if result.is_last:
            source.state, source.people, source.left_out = "stopped", 0, 0

    @property
    def silence_s(self) -> float | None:
        """Since the last result. A camera that is not online gives an empty one every second."""
        return None if self._last_result is None else time.monotonic() - self._last_result

    def health(self) -> dict[str, Any]:
        sources = list(self.sources.values())
        offline = [each.name for each in sources if each.state in ("offline", "connecting")]
        failing = [stats.name for stats in self.output_stats if stats.error]
        # These two are listed only while there are any.
        troubles = {
            "too_slow": [each.name for each in sources if each.too_slow],
            "crowded": [each.name for each in sources if each.left_out],
        }
        troubles = {key: names for key, names in troubles.items() if names}
        if (silence_s := self.silence_s) is None:
            health = "starting"
        elif silence_s > self._stuck_s:
            health = "stuck"
        else:
            health = "degraded" if offline or failing or troubles else "ok"
        return {"health": health, "offline": offline, "failing_outputs": failing, **troubles}


class OutputStats:
    """Safe to use from any thread. `kinds` are the things that this output can drop."""

    def __init__(self, name: str, *kinds: str) -> None:
        self.name = name
        self.dropped = Counter(dict.fromkeys(kinds, 0))
        self.failures = 0
        # Why the output is failing now, if it is.
        self.error: str | None = None
        self._error_logged = False
        self._silences: dict[str, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def drop(self, kind: str, count: int = 1) -> None:
        with self._lock:
            self.dropped[kind] += count
        if count and self._due(kind):
            logger.warning(
                "The %s output is dropping %s: %d so far.", self.name, kind, self.dropped[kind]
            )

    def fail(self, error: Exception) -> None:
        self.error = redact(str(error) or type(error).__name__)
        with self._lock:
            self.failures += 1
        if self._due("failures"):
            self._error_logged = True
            logger.warning("The %s output failed, and will try again: %s", self.name, self.error)

    def succeed(self) -> None:
        self.error = None
        if self._error_logged:
            self._error_logged = False
            logger.info("The %s output works again.", self.name)

    def _due(self, subject: str) -> bool:
        now = time.monotonic()
        until, silence_s = self._silences.get(subject, (-math.inf, 0))
        if now < until:
            return False
        lasting = now < until + silence_s
        silence_s = min(2 * silence_s, _LONGEST_SILENCE_S) if lasting else _FIRST_SILENCE_S
        self._silences[subject] = now + silence_s, silence_s
        return True
