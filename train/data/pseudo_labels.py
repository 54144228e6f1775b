"""Who a bundle saw in a video, and which of them a segment's label belongs to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...runtime.geometry import area
from ...runtime.results import Floats, Ints
from .footage import ROUNDING_S, Interval

# The main person is this many times as prominent as anyone who is in view with them.
_CLEAR_LEAD = 1.5
# Someone seen for less of the time than this, beside the most seen person, is passing by.
_LEAST_PRESENCE = 0.5


class Unusable(Exception):
    """A segment gives no example. The message says why."""


@dataclass(frozen=True)
class PseudoLabels:
    """A row for each person at each tick, in order of time."""

    ticks_s: NDArray[np.float64]  # Every tick that was looked at, even those with nobody.
    ticks: Ints  # [rows] as places in `ticks_s`
    tracks: Ints  # [rows]
    boxes_xyxy: Floats  # [rows, 4]
    scores: Floats  # [rows]
    keypoints: Floats  # [rows, joints, 3]

    def ticks_between(self, start_s: float, end_s: float) -> Ints:
        return np.arange(*np.searchsorted(self.ticks_s, np.subtract([start_s, end_s], ROUNDING_S)))


def split_by_track(tracks: Ints) -> list[Ints]:
    """The places of each track, in order."""
    order = np.argsort(tracks, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(tracks[order])) + 1) if len(order) else []


def on_ticks(times_s: NDArray[np.float64], poses: Floats, span: Interval, rate_hz: float) -> Floats:
    """The pose at each tick of `span`. A missed tick holds the last pose, as at run time."""
    ticks_s = span[0] + np.arange(round((span[1] - span[0]) * rate_hz) + 1) / rate_hz
    return poses[np.maximum(np.searchsorted(times_s, ticks_s + 0.5 / rate_hz) - 1, 0)]


def actors(seen: PseudoLabels, ticks: Ints, who: str) -> list[Ints]:
    """The rows of each person whom a segment is about. `who` is a segment's, or "pair"."""
    if not len(ticks):
        raise Unusable("it holds no frame")
    people = _people(seen, np.arange(*np.searchsorted(seen.ticks, [ticks[0], ticks[-1] + 1])))
    if not people:
        raise Unusable("the bundle found nobody")
    people.sort(key=lambda rows: -_prominence(seen, rows))
    longest = max(map(len, people))
    present = [rows for rows in people if len(rows) >= _LEAST_PRESENCE * longest]
    if who == "all":
        return present
    if who in ("left", "right", "pair") and len(present) < 2:
        raise Unusable("it needs two people in view, and the bundle found one")
    if who in ("left", "right"):
        present.sort(key=lambda rows: float(seen.boxes_xyxy[rows, ::2].mean()))
        return [present[0 if who == "left" else -1]]
    chosen = present[:2] if who == "pair" else people[:1]
    least = _prominence(seen, chosen[-1])
    for other in people:
        is_rival = all(other is not rows for rows in chosen) and _together(seen, other, chosen[-1])
        if is_rival and _CLEAR_LEAD * _prominence(seen, other) > least:
            raise Unusable("several people are equally prominent; say which in a `who` column")
    return chosen


def _people(seen: PseudoLabels, rows: Ints) -> list[Ints]:
    """Rows by person. A track that starts near where another ended is the same person."""
    tracks = [rows[places] for places in split_by_track(seen.tracks[rows])]
    people: list[list[Ints]] = []
    last_rows = np.empty(0, np.int64)
    for track in sorted(tracks, key=lambda track: int(track[0])):
        ended, begun = seen.boxes_xyxy[last_rows], seen.boxes_xyxy[track[0]]
        apart = np.linalg.norm(ended[:, :2] + ended[:, 2:] - begun[:2] - begun[2:], axis=1) / 2
        near = apart < (ended[:, 2:] - ended[:, :2]).max(axis=1)
        near &= seen.ticks[last_rows] < seen.ticks[track[0]]
        if near.any():
            nearest = np.where(near, apart, np.inf).argmin()
            people[nearest].append(track)
            last_rows[nearest] = track[-1]
        else:
            people.append([track])
            last_rows = np.append(last_rows, track[-1])
    return [np.concatenate(parts) for parts in people]


def _prominence(seen: PseudoLabels, rows: Ints) -> float:
    """Time in view, times size, times the bundle's confidence."""
    return float(np.sqrt(area(seen.boxes_xyxy[rows])) @ seen.scores[rows])


def _together(seen: PseudoLabels, one: Ints, other: Ints) -> bool:
    return bool(np.isin(seen.ticks[one], seen.ticks[other]).any())
