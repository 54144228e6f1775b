"""The analyses' segments as bars along the bottom of a picture."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

import cv2
import numpy as np

from ...results import Image, Segment
from .drawing import SHOWN_SCORE, pen, print_mask, text_mask, track_colour

WINDOW_S = 20.0
_WHITE = (255, 255, 255)


class TimelineStrip:
    """A row for each stage. Where bars overlap, the surest is on top."""

    def __init__(self, segments: Iterable[Segment]) -> None:
        segments = list(segments)
        self._stages = sorted({each.stage for each in segments})
        shown = (each for each in segments if each.score >= SHOWN_SCORE or _is_instant(each))
        self._segments = sorted(shown, key=lambda each: each.score)
        self._times_s = np.array([(s.start_s, s.end_s) for s in self._segments]).reshape(-1, 2)

    def draw(self, canvas: Image, now_s: float, from_s: float, to_s: float) -> None:
        """On `canvas` itself, with a line at `now_s`."""
        height, width = canvas.shape[:2]
        thickness, font_size = pen(canvas)
        row_height = round(font_size * 1.3) + 2
        top = max(0, height - row_height * len(self._stages))
        canvas[top:] //= 3

        def x_of(time_s: float) -> int:
            share = np.clip((time_s - from_s) / max(to_s - from_s, 1e-6), 0, 1)
            return round(float(share * (width - 1)))

        starts_s, ends_s = self._times_s.T
        for index in np.flatnonzero((starts_s <= to_s) & (ends_s >= from_s)):
            segment = self._segments[index]
            y = top + row_height * self._stages.index(segment.stage) + 1
            left, right = x_of(segment.start_s), x_of(segment.end_s)
            colour = track_colour(zlib.crc32(segment.label.encode()) % 89)
            if _is_instant(segment):
                canvas[y : y + row_height - 2, max(0, left - thickness) : left + thickness + 1] = (
                    colour
                )
            else:
                bar = canvas[y : y + row_height - 2, left : max(right - 1, left + 1)]
                bar[:] = colour
                print_mask(bar, text_mask(segment.label, font_size), colour)
        cv2.line(canvas, (x_of(now_s), top), (x_of(now_s), height), _WHITE, thickness)


def window_around(now_s: float, length_s: float) -> tuple[float, float]:
    """All of a short video, or else a part that scrolls with it."""
    from_s = max(0.0, min(now_s - WINDOW_S / 2, length_s - WINDOW_S))
    return from_s, min(from_s + WINDOW_S, length_s)


def _is_instant(segment: Segment) -> bool:
    return segment.start_s == segment.end_s
