"""Tracking each person from tick to tick.

It is plain Python, since for a roomful of people NumPy's calls cost more than their arithmetic.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from ..bundle.settings import TrackingSettings
from ..results import Floats, Ints
from ..streams.ticks import still_ticks

NO_TRACK = -1

# Boxes are grown by this share of their size on each side before they are compared, so that a
# narrow figure that moves quickly still overlaps itself (buffered IoU; Yang et al., WACV 2023).
_BUFFER = 0.15
_VELOCITY_MEMORY_S = 0.3
# How far someone may have walked between two stills, in their box's longer sides a second.
_WALKING_PACE = 1.0


@dataclass(slots=True)
class _Track:
    id: int
    box: Sequence[float]  # Buffered.
    unseen_ticks: int = 0
    # Of the centre, in pixels a tick.
    velocity_x: float = 0.0
    velocity_y: float = 0.0


class Tracker:
    """Matches detections to boxes predicted at constant velocity. One for each source.

    As in ByteTrack, a weak detection can continue a track but cannot start one.
    """

    def __init__(
        self,
        settings: TrackingSettings,
        rate_hz: float,
        start_score: float,
        ids: Iterator[int] | None = None,
    ) -> None:
        self._min_iou = settings.min_iou
        self._max_gap_ticks = settings.max_gap_s * rate_hz
        self._rate_hz, self._still_ticks = rate_hz, still_ticks(rate_hz)
        self._last_still_ticks = 0
        self._memory_ticks = _VELOCITY_MEMORY_S * rate_hz
        self._start_score = float(np.float32(start_score))  # As the scores are rounded.
        self.ids = ids or itertools.count()  # For the tracks to come. A successor takes it over.
        self._tracks: list[_Track] = []

    def update(self, boxes_xyxy: Floats, scores: Floats, ticks: int = 1) -> Ints:
        """The track of each detection, `ticks` after the last call, or NO_TRACK."""
        # However far apart stills are, one of them may miss someone.
        patience = max(self._max_gap_ticks, self._last_still_ticks)
        self._last_still_ticks = ticks if ticks > self._still_ticks else 0
        tracks = self._tracks = [t for t in self._tracks if t.unseen_ticks <= patience]
        for track in tracks:
            track.unseen_ticks += ticks
            if ticks > self._max_gap_ticks and self._last_still_ticks:
                track.velocity_x = track.velocity_y = 0.0
        boxes = []
        for left, top, right, bottom in boxes_xyxy.tolist():
            x, y = (right - left) * _BUFFER, (bottom - top) * _BUFFER
            boxes.append((left - x, top - y, right + x, bottom + y))
        strong = [score >= self._start_score for score in scores.tolist()]
        ids = [NO_TRACK] * len(boxes)
        affinities = self._affinities(boxes, strong)
        if self._last_still_ticks:
            affinities += self._within_walking_distance(boxes, strong)
        for row, column in match_greedily(affinities).items():
            self._update_track(tracks[row], boxes[column])
            ids[column] = tracks[row].id
        for column, box in enumerate(boxes):
            if strong[column] and ids[column] == NO_TRACK:
                ids[column] = next(self.ids)
                tracks.append(_Track(ids[column], box))
        return np.array(ids, np.int64)

    def _affinities(
        self, boxes: Sequence[Sequence[float]], strong: Sequence[bool]
    ) -> list[tuple[int, int, float]]:
        found = []
        for row, track in enumerate(self._tracks):
            x, y = track.velocity_x * track.unseen_ticks, track.velocity_y * track.unseen_ticks
            x1, y1, x2, y2 = track.box
            x1, y1, x2, y2 = x1 + x, y1 + y, x2 + x, y2 + y
            for column, (left, top, right, bottom) in enumerate(boxes):
                if left < x2 and x1 < right and top < y2 and y1 < bottom:
                    shared = (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top))
                    union = (x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared
                    if shared > self._min_iou * union >= 0:
                        # The bonus lets every strong detection choose before any weak one.
                        found.append((row, column, shared / union + strong[column]))
        return found

    def _within_walking_distance(
        self, boxes: Sequence[Sequence[float]], strong: Sequence[bool]
    ) -> Iterator[tuple[int, int, float]]:
        """Negative affinities, so that they pair only those whom no overlap does."""
        for row, track in enumerate(self._tracks):
            x1, y1, x2, y2 = track.box
            reach = max(x2 - x1, y2 - y1) * _WALKING_PACE * track.unseen_ticks / self._rate_hz
            for column, (left, top, right, bottom) in enumerate(boxes):
                distance = math.hypot(left + right - x1 - x2, top + bottom - y1 - y2) / 2
                if strong[column] and distance < reach:
                    yield row, column, -distance

    def _update_track(self, track: _Track, box: Sequence[float]) -> None:
        elapsed, before = track.unseen_ticks, track.box
        trust = elapsed / (elapsed + self._memory_ticks)
        moved_x = (box[0] + box[2] - before[0] - before[2]) / (2 * elapsed)
        moved_y = (box[1] + box[3] - before[1] - before[3]) / (2 * elapsed)
        track.velocity_x += trust * (moved_x - track.velocity_x)
        track.velocity_y += trust * (moved_y - track.velocity_y)
        track.box, track.unseen_ticks = box, 0


def match_greedily(affinities: Iterable[tuple[int, int, float]]) -> dict[int, int]:
    """Pair rows with columns, from (row, column, affinity): the best first, then the earliest."""
    partners: dict[int, int] = {}
    taken = set()
    for row, column, _ in sorted(affinities, key=itemgetter(2), reverse=True):
        if row not in partners and column not in taken:
            partners[row] = column
            taken.add(column)
    return partners
