"""Parts of a camera's picture, and who is in them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from ..results import Floats, People

Point: TypeAlias = tuple[float, float]
# Corners as (x, y) fractions of the frame, from its top left.
Polygon: TypeAlias = list[Point]

MAX_CORNERS = 100
# Someone enters at a zone's edge, but leaves only this many body lengths beyond it: more than a
# box trembles by, and than feet rise in a jump.
_LEAVING_MARGIN = 0.25
_ON_THE_EDGE_PX = 0.5


def polygon_fault(corners: Polygon) -> str | None:
    """Why the corners enclose no zone, and what to do about it."""
    if len(corners) > MAX_CORNERS:
        return f"has {len(corners)} corners, over the limit of {MAX_CORNERS}."
    for x, y in corners:
        if not (0 <= x <= 1 and 0 <= y <= 1):
            return (
                f"has the corner [{x:g}, {y:g}]. Corners are fractions from 0 to 1: "
                "divide pixels by the frame's width and height."
            )
    if len(set(corners)) < 3:
        return "needs at least three different corners. For a rectangle, list all four."
    edges = list(zip(corners, [*corners[1:], corners[0]], strict=True))
    for first, second in combinations(edges, 2):
        if _straddles(first, second) and _straddles(second, first):
            return "crosses itself. List the corners in order around the outline."
    if cv2.contourArea(np.array(corners, np.float32)) < 1e-6:
        return "has no area: its corners lie on one line."
    return None


def anchors_xy(boxes_xyxy: Floats) -> Floats:
    """Where each person is on the floor: at their feet, or their middle when they lie down.

    The point moves up the box as the box gets wider, so that it does not leap during a fall.
    """
    left, top, right, bottom = boxes_xyxy.T
    height = np.maximum(bottom - top, 1e-6)
    lying = np.clip((right - left) / height - 1, 0, 1)
    return np.stack([(left + right) / 2, bottom - lying * height / 2], axis=1)


class Occupancy:
    """Who is in which of one source's zones. A track is forgotten `max_gap_s` after it is lost."""

    def __init__(self, zones: Sequence[Polygon], max_gap_s: float) -> None:
        self._zones = [np.array(corners, np.float32) for corners in zones]
        self._max_gap_s = max_gap_s
        self._known: dict[int, tuple[float, NDArray[np.bool_]]] = {}

    def update(self, people: People, size_hw: tuple[int, int], time_s: float) -> NDArray[np.bool_]:
        """[people, zones]: whether each is inside."""
        inside = np.zeros((len(people), len(self._zones)), bool)
        if not self._zones:
            return inside
        size_xy = np.array(size_hw[::-1], np.float32)
        outlines = [zone * size_xy for zone in self._zones]
        boxes = people.boxes_xyxy
        anchors = anchors_xy(boxes).clip(0, size_xy).tolist()
        margins = _LEAVING_MARGIN * (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
        for row, track in enumerate(people.tracks.tolist()):
            depth = np.array([cv2.pointPolygonTest(each, anchors[row], True) for each in outlines])
            inside[row] = depth >= -_ON_THE_EDGE_PX
            if track in self._known:
                inside[row] |= self._known[track][1] & (depth >= -margins[row])
            self._known[track] = time_s, inside[row]
        oldest_s = time_s - self._max_gap_s
        self._known = {track: seen for track, seen in self._known.items() if seen[0] >= oldest_s}
        return inside


def _straddles(edge: tuple[Point, Point], line: tuple[Point, Point]) -> bool:
    (x1, y1), (x2, y2) = line
    first, second = ((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in edge)
    return first * second < -1e-18  # Rounding must not put a corner on the line across it.
