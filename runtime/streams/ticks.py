"""Resampling a source onto a fixed grid of ticks, by timestamp, and mapping ticks back."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

# Just under a half, so that a tick midway between two frames goes to the later one whatever
# rounding the container applied to the timestamps.
_NEAREST = 0.45
# Frames further apart than this are stills: they show who is there, but not how they move.
STILLS_APART_S = 0.4
# A gap is a slow source's usual pace, and no pause, up to this many times its recent intervals.
_USUAL_INTERVALS = 3


@dataclass(frozen=True)
class Advance:
    """How many ticks a frame stands for, and whether the source starts afresh with it."""

    ticks: int
    fresh: bool = False


class TickClock:
    """Gives each tick to the frame nearest to it, without looking ahead.

    A gap over `reset_gap_s` is a pause. With `adapts`, it is none if it is usual for the source,
    and the ticks then count only that much of it.
    """

    def __init__(self, rate_hz: float, reset_gap_s: float, *, adapts: bool = False) -> None:
        self._adapts = adapts
        self._rate_hz = rate_hz
        self._reset_gap_s = reset_gap_s
        self._origin_s = 0.0
        self._previous_s = 0.0
        self._frame_hw: tuple[int, int] | None = None
        self._ticks = 0
        self._intervals_s: deque[float] = deque(maxlen=4)

    def advance(self, time_s: float, frame_hw: tuple[int, int]) -> Advance:
        """After a pause, a step back in time or a change of size, the grid starts again."""
        previous_s, self._previous_s = self._previous_s, time_s
        resized, self._frame_hw = frame_hw != self._frame_hw, frame_hw
        interval_s = time_s - previous_s
        usual_s = _USUAL_INTERVALS * max(self._intervals_s, default=math.inf) if self._adapts else 0
        if not resized and interval_s > 0:
            self._intervals_s.append(interval_s)
        if resized or not 0 <= interval_s <= max(self._reset_gap_s, usual_s):
            self._origin_s, self._ticks = time_s, 1
            return Advance(1, fresh=True)
        early = _NEAREST * min(interval_s * self._rate_hz, 1.0)
        due = math.floor((time_s - self._origin_s) * self._rate_hz + early) + 1
        ticks = max(0, due - self._ticks)
        self._ticks += ticks
        # So that the work for a frame is bounded, however slow the source.
        return Advance(min(ticks, math.ceil(self._reset_gap_s * self._rate_hz) + 1))


def still_ticks(rate_hz: float) -> int:
    """A frame that stands for more ticks than this is a still."""
    return math.ceil(STILLS_APART_S * rate_hz)


class FrameMap:
    """The recent frames of a source, for turning ticks and times back into frames.

    A row is a frame's number, its time, and the latest tick at that frame. `oldest_row` is asked
    now and then for the first row that is still needed.
    """

    _TRIM_EVERY_FRAMES = 1024

    def __init__(self, oldest_row: Callable[[FrameMap], int]) -> None:
        self.frames, self.times_s, self.ticks = array("q"), array("d"), array("q")
        self.tick = -1
        self._oldest_row, self._added = oldest_row, 0

    def add(self, frame: int, time_s: float, ticks: int) -> None:
        self._added += 1
        if self._added % self._TRIM_EVERY_FRAMES == 0:
            stale = max(0, self._oldest_row(self))
            del self.frames[:stale], self.times_s[:stale], self.ticks[:stale]
        self.tick += ticks
        self.frames.append(frame)
        self.times_s.append(time_s)
        self.ticks.append(self.tick)

    def first_row(self, tick: int) -> int:
        """The frame that stands for a tick."""
        return bisect_left(self.ticks, tick)

    def last_row(self, tick: int) -> int:
        """That frame, or the last of those that carry its result."""
        return max(self.first_row(tick), bisect_right(self.ticks, tick) - 1)

    def nearest_row(self, time_s: float) -> int:
        times_s = self.times_s
        after = min(bisect_left(times_s, time_s), len(times_s) - 1)
        return after - (after > 0 and time_s - times_s[after - 1] < times_s[after] - time_s)


class RateCheck:
    """Whether a source's frames are, at present, too far apart to show actions."""

    # A hiccup changes nothing: the other pace must last this long.
    _SETTLING_S = 2.0

    def __init__(self) -> None:
        self.too_slow = False
        self.interval_s = 0.0
        self._previous_s = self._contrary_s = 0.0

    def add(self, time_s: float, fresh: bool) -> None:
        self.interval_s, self._previous_s = time_s - self._previous_s, time_s
        if fresh or (self.interval_s > STILLS_APART_S * 1.01) == self.too_slow:
            self._contrary_s = 0.0
        else:
            self._contrary_s += self.interval_s
        if self._contrary_s >= self._SETTLING_S:
            self.too_slow, self._contrary_s = not self.too_slow, 0.0
