"""Resampling a source onto a fixed grid of ticks, by timestamp."""

from __future__ import annotations

import math
from dataclasses import dataclass

# Just under a half, so that a tick midway between two frames goes to the later one whatever
# rounding the container applied to the timestamps.
_NEAREST = 0.45


@dataclass(frozen=True)
class Advance:
    """How many ticks a frame stands for, and whether the source starts afresh with it."""

    ticks: int
    fresh: bool = False


class TickClock:
    """Gives each tick to the frame nearest to it, without looking ahead."""

    def __init__(self, rate_hz: float, reset_gap_s: float) -> None:
        self._rate_hz = rate_hz
        self._reset_gap_s = reset_gap_s
        self._origin_s = 0.0
        self._previous_s = 0.0
        self._frame_hw: tuple[int, int] | None = None
        self._ticks = 0

    def advance(self, time_s: float, frame_hw: tuple[int, int]) -> Advance:
        """After a long gap, a step back in time or a change of size, the grid starts again."""
        previous_s, self._previous_s = self._previous_s, time_s
        resized, self._frame_hw = frame_hw != self._frame_hw, frame_hw
        if resized or not 0 <= time_s - previous_s <= self._reset_gap_s:
            self._origin_s, self._ticks = time_s, 1
            return Advance(1, fresh=True)
        early = _NEAREST * min((time_s - previous_s) * self._rate_hz, 1.0)
        due = math.floor((time_s - self._origin_s) * self._rate_hz + early) + 1
        ticks = max(0, due - self._ticks)
        self._ticks += ticks
        return Advance(ticks)
