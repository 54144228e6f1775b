"""Choosing the frames that an analysis sees."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..bundle.settings import TrackingSettings
from ..results import Image
from ..streams.ticks import Advance, TickClock
from ..video import Frame
from .contract import Analysis


@dataclass(frozen=True)
class Sample:
    """A frame as one analysis takes it, for one or more of its ticks."""

    image: Image
    advance: Advance


def ticks_of(analysis: Analysis, source: Iterable[Frame]) -> Iterator[tuple[float, Frame]]:
    """The time and the frame of each tick, as the runtime picks them."""
    clock = TickClock(analysis.rate_hz, TrackingSettings().reset_gap_s)
    origin_s, tick = 0.0, 0
    for frame in source:
        advance = clock.advance(frame.time_s, frame.size_hw)
        if advance.fresh:
            origin_s, tick = frame.time_s, 0
        for _ in range(advance.ticks):
            yield origin_s + tick / analysis.rate_hz, frame
            tick += 1
