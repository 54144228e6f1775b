"""What a run has seen so far. Inference writes it, and the listener and MQTT read it."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..results import FrameResult
from .names import as_utf8
from .records import event_record
from .worker import OutputStats

LATENCY_BOUNDS_S = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0)
_RECENT_EVENTS = 50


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
