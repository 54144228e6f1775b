"""Choosing stretches of the user's footage, and splitting them three ways."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import Any, Generic, TypeVar, cast

import numpy as np

from ...common.errors import ActedgeError
from ...runtime.streams.reader import AnySource
from ...runtime.video import VideoFile

_T = TypeVar("_T")

# Labels need time to settle once a clip has filled.
_SETTLING_S = 2.0
_MIN_STRETCH_S = 1.0


@dataclass(frozen=True)
class Splits(Generic[_T]):
    """No frame is in two splits, so `check` says nothing that the plan was fitted to."""

    ranges: _T
    choice: _T
    check: _T

    def __iter__(self) -> Iterator[_T]:
        return iter((self.ranges, self.choice, self.check))


def split_footage(
    sources: Sequence[AnySource], rate_hz: float, clip_frames: int, ticks: int
) -> Splits[list[AnySource]]:
    """About `ticks` ticks of footage, in stretches spread evenly over it and dealt in turn."""
    durations = [_duration_s(source) for source in sources]
    wanted_s = clip_frames / rate_hz + _SETTLING_S
    shortest_s = max(clip_frames / rate_hz, _MIN_STRETCH_S)
    for length_s in np.linspace(wanted_s, shortest_s, 5).tolist():
        counts = [int(d // length_s) or int(d >= shortest_s) for d in durations]
        if sum(counts) >= 3:
            break
    else:
        raise ActedgeError(
            f"There is too little footage to calibrate on: {sum(durations):.1f} s. It takes at "
            f"least three stretches of {shortest_s:.1f} s, and a minute or more is better."
        )
    total = sum(counts)
    taken = min(total, max(3, 3 * round(ticks / (3 * length_s * rate_hz))))
    firsts = np.cumsum([0, *counts])
    stretches = []
    for index in ((np.arange(taken) + 0.5) * total / taken).astype(int):
        which = int(np.searchsorted(firsts, index, side="right")) - 1
        start_s = float(index - firsts[which]) * length_s
        stretches.append(_stretch(sources[which], start_s, start_s + length_s))
    return Splits(stretches[0::3], stretches[1::3], stretches[2::3])


def _duration_s(source: AnySource) -> float:
    if isinstance(source, VideoFile) and source.duration_s:
        return source.duration_s
    return max((frame.time_s for frame in source), default=0.0)


def _stretch(source: AnySource, start_s: float, end_s: float) -> AnySource:
    if isinstance(source, VideoFile):
        return source.segment(start_s, end_s)
    return cast(
        AnySource, _Stretch(f"{source.name}[{start_s:g}-{end_s:g} s]", source, start_s, end_s)
    )


@dataclass(frozen=True)
class _Stretch:
    """Part of a source that cannot seek."""

    name: str
    source: AnySource
    start_s: float
    end_s: float
    frame_count: None = None

    def __iter__(self) -> Iterator[Any]:
        frames: Iterator[Any] = iter(self.source)
        started = dropwhile(lambda frame: frame.time_s < self.start_s, frames)
        return takewhile(lambda frame: frame.time_s < self.end_s, started)
