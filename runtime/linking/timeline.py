"""Linking one source's people, and turning the linker's ticks back into frames and seconds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..results import Event, People, Tube
from ..streams.ticks import FrameMap, still_ticks
from . import LinkedTube, Linker, LinkSettings, LinkUpdate, Trigger


class Timeline:
    """With `live`, a long tube comes in pieces, with one `start` and one `end` for them all."""

    def __init__(
        self,
        source: str,
        labels: tuple[str, ...],
        settings: LinkSettings,
        rate_hz: float,
        *,
        live: bool = False,
        triggers: Sequence[Trigger] = (),
    ) -> None:
        self._source = source
        self._labels = labels
        self._linker = linker = Linker(settings, rate_hz, len(labels), live=live, triggers=triggers)
        self._rate_hz, self._still_ticks = rate_hz, still_ticks(rate_hz)
        self._map = FrameMap(
            lambda rows: rows.first_row(linker.oldest_tick if labels else rows.tick)
        )
        self._latest_s = 0.0
        self._tubes: list[Tube] = []
        self._events: list[Event] = []

    def add(self, frame: int, time_s: float, people: People, ticks: int) -> None:
        """Record a frame. With no `ticks`, it only carries the last result."""
        if ticks > self._still_ticks:
            # A still is evidence for a moment only, so one that misses someone is a short gap.
            ticks = self._still_ticks
            self._linker.skip(round((time_s - self._latest_s) * self._rate_hz) - ticks)
        self._latest_s = time_s
        self._map.add(frame, time_s, ticks)
        for _ in range(ticks if self._labels else 0):
            self._collect(self._linker.update(people))

    def close_tubes(self) -> None:
        self._collect(self._linker.flush())

    def take(self) -> tuple[list[Tube], list[Event]]:
        """The tubes and events that became final since the last call."""
        taken = self._tubes, self._events
        self._tubes, self._events = [], []
        return taken

    def _collect(self, update: LinkUpdate) -> None:
        for started in update.started:
            time_s = self._map.times_s[self._map.first_row(started.start_tick)]
            label = self._labels[started.label]
            self._events.append(
                Event("start", self._source, time_s, started.track, label, started.score)
            )
        self._tubes += map(self._piece_in_frames, update.pieces)
        for linked in update.ended:
            tube = self._in_frames(linked, self._map.last_row(linked.end_tick))
            self._tubes.append(tube)
            self._events.append(
                Event("end", self._source, tube.end_s, tube.track, tube.label, tube.score)
            )

    def _in_frames(self, linked: LinkedTube, last: int) -> Tube:
        first = self._map.first_row(linked.start_tick)
        last = max(first, last)
        ticks = np.minimum(np.array(self._map.ticks[first : last + 1]), linked.end_tick)
        # A frame that was dropped repeats the box before it.
        repeats = np.diff(self._map.frames[first : last + 1], append=self._map.frames[last] + 1)
        return Tube(
            self._source,
            linked.track,
            self._labels[linked.label],
            linked.score,
            self._map.frames[first],
            self._map.frames[last],
            self._map.times_s[first],
            self._map.times_s[last],
            linked.boxes_xyxy[(ticks - linked.start_tick).repeat(repeats)],
        )

    def _piece_in_frames(self, linked: LinkedTube) -> Tube:
        """It reaches to the frame before the next piece, whatever was dropped between them."""
        following = self._map.first_row(linked.end_tick + 1)
        tube = self._in_frames(linked, following - 1)
        dropped = max(0, self._map.frames[following] - 1 - tube.end_frame)
        boxes = np.pad(tube.boxes_xyxy, ((0, dropped), (0, 0)), "edge")
        return replace(tube, end_frame=tube.end_frame + dropped, boxes_xyxy=boxes, continues=True)
