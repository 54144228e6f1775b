"""What a manifest says of an analysis, and what the runtime asks of its analyser."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import cv2
import msgspec
import numpy as np

from ..bundle.settings import Rate, Seconds, Settings, Side, TrackingSettings
from ..results import Image
from ..streams.ticks import Advance, TickClock
from ..video import Frame

_FILTERS = {"area": cv2.INTER_AREA, "bilinear": cv2.INTER_LINEAR, "nearest": cv2.INTER_NEAREST}


class Framing(Settings, frozen=True, kw_only=True):
    """A frame is scaled, and its middle is cut to `size_hw`."""

    size_hw: tuple[Side, Side]
    # A size, or the length of the shorter side. By default, the whole frame is stretched to fit.
    # (Not `| Side`: a bounded int beside a tuple makes msgspec 0.23 crash the garbage collector.)
    scale_to: tuple[Side, Side] | int | None = None
    filter: Literal["area", "bilinear", "nearest"] = "bilinear"

    def __post_init__(self) -> None:
        if isinstance(self.scale_to, int):
            msgspec.convert(self.scale_to, Side)

    def scaled(self, image: Image) -> Image:
        """The frame before the cut, which training makes at random."""
        scaled_hw = self.scale_to or self.size_hw
        if isinstance(scaled_hw, int):
            scaled_hw = np.multiply(image.shape[:2], scaled_hw / min(image.shape[:2])).round()
        height, width = np.maximum(scaled_hw, self.size_hw).astype(int).tolist()
        return np.asarray(cv2.resize(image, (width, height), interpolation=_FILTERS[self.filter]))

    def __call__(self, image: Image) -> Image:
        scaled, (height, width) = self.scaled(image), self.size_hw
        top, left = (scaled.shape[0] - height) // 2, (scaled.shape[1] - width) // 2
        return np.ascontiguousarray(scaled[top : top + height, left : left + width])


class Analysis(Settings, frozen=True, kw_only=True):
    # It has its own grid of ticks, whatever the rest of the bundle's is.
    rate_hz: Rate
    framing: Framing
    labels: list[str] = []
    # The least footage that gives each of its networks a typical input.
    context_s: Seconds
    # The rest, which its analyser reads into a struct of its own.
    settings: dict[str, Any] = {}


@dataclass(frozen=True)
class Span:
    """From the moment of one tick to that of another; fractions of a tick are allowed.

    A boundary ends where it starts. A span with no end only announces that one has begun, and the
    same label and start must come again with the end.
    """

    label: str
    score: float
    start_tick: float
    end_tick: float | None


class Analyser(Protocol):
    """One analysis of one unbroken stretch of one source. Its memory is bounded."""

    def add(self, frame: Image) -> list[Span]:
        """Take the next tick's frame, already framed, and return what became final with it."""

    def finish(self) -> list[Span]:
        """The stretch has ended, after at least one tick. Return all that is left."""

    @property
    def oldest_tick(self) -> float:
        """No later span starts before this, but for those that have been announced."""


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
