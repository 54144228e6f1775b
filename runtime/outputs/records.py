"""Frames, tubes and events as JSON. The path "-" is standard output."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..files import replacing
from ..results import Event, FrameResult, People
from .sink import Sink

# `actions` leaves out lower scores: AVA and NTU together have 140 labels, nearly all near zero.
ACTION_FLOOR = 0.01
_SCORE_DECIMALS = 4
_TIME_DECIMALS = 6
_PIXEL_DECIMALS = 2
# Coordinates that all stay under this are metres or shares of the frame, and need finer steps.
_SMALL_EXTENT, _SMALL_DECIMALS = 16, 5

_encode = msgspec.json.Encoder().encode


class _JsonSink(Sink):
    @contextmanager
    def _open(self) -> Iterator[None]:
        if os.fspath(self.path) == "-":
            sys.stdout.flush()
            self._file = sys.stdout.buffer
            yield
            self._finish()
        else:
            with replacing(self.path) as scratch, scratch.open("ab") as self._file:
                yield
                self._finish()

    def _finish(self) -> None:
        self._file.flush()


class FramesWriter(_JsonSink):
    """A JSON line for every frame."""

    _last_people: People | None = None

    def _write(self, result: FrameResult) -> None:
        if not result.is_frame:
            return
        if result.people is not self._last_people:  # Frames between ticks repeat the last tick's.
            self._last_people = result.people
            self._people_json = msgspec.Raw(_encode(_people_records(result.people)))
        record = {
            "source": _text(result.source),
            "frame": int(result.frame),
            "time_s": _time(result.time_s),
            "width": int(result.size_hw[1]),
            "height": int(result.size_hw[0]),
            "people": self._people_json,
        }
        self._file.write(_encode(record) + b"\n")


class TubesWriter(_JsonSink):
    """One JSON list, written a tube at a time as they become final."""

    _started = False

    def _write(self, result: FrameResult) -> None:
        for tube in result.tubes:
            record = {
                "source": _text(tube.source),
                "track": int(tube.track),
                "label": tube.label,
                "score": _scores(tube.score).tolist(),
                "start_frame": int(tube.start_frame),
                "end_frame": int(tube.end_frame),
                "start_s": _time(tube.start_s),
                "end_s": _time(tube.end_s),
                "boxes_xyxy": _coordinates(tube.boxes_xyxy).tolist(),
            }
            self._file.write((b",\n" if self._started else b"[\n") + _encode(record))
            self._started = True

    def _finish(self) -> None:
        self._file.write(b"\n]\n" if self._started else b"[]\n")
        self._started = False
        super()._finish()


class EventsWriter(_JsonSink):
    """A JSON line for every event, flushed at once for whoever reads the pipe."""

    def _write(self, result: FrameResult) -> None:
        for event in result.events:
            self._file.write(_encode(event_record(event)) + b"\n")
            self._file.flush()


def event_record(event: Event) -> dict[str, Any]:
    record = {
        "type": event.type,
        "source": _text(event.source),
        "time_s": _time(event.time_s),
        "unix_s": None if event.unix_s is None else _time(event.unix_s),
        "track": None if event.track is None else int(event.track),
        "label": event.label,
        "score": None if event.score is None else _scores(event.score).tolist(),
        "rule": event.rule,
        "zone": event.zone,
        "reason": event.reason,
    }
    return {key: value for key, value in record.items() if value is not None}


def _people_records(people: People) -> list[dict[str, Any]]:
    if not len(people):
        return []
    keypoints = _scores(people.keypoints)
    keypoints[..., :2] = _coordinates(people.keypoints[..., :2])
    actions = _scores(people.actions)
    best_first = np.argsort(-actions, axis=1, kind="stable")
    listed = np.maximum((actions >= ACTION_FLOOR).sum(axis=1), 1)
    best_first = best_first[:, : listed.max()]
    return [
        {
            "track": track,
            "box_xyxy": box,
            "score": score,
            "keypoints": joints,
            "actions": {people.labels[i]: x for i, x in zip(order[:count], ranked, strict=False)},
        }
        for track, box, score, joints, order, ranked, count in zip(
            people.tracks.tolist(),
            _coordinates(people.boxes_xyxy).tolist(),
            _scores(people.scores).tolist(),
            keypoints.tolist(),
            best_first.tolist(),
            np.take_along_axis(actions, best_first, axis=1).tolist(),
            listed.tolist(),
            strict=True,
        )
    ]


def _finite(values: ArrayLike) -> NDArray[np.float64]:
    """JSON has no NaN. In float64, since a rounded float32 prints as 0.10000000149."""
    array = np.asarray(values, np.float64)
    return np.where(np.isfinite(array), array, 0)


def _scores(values: ArrayLike) -> NDArray[np.float64]:
    return _finite(values).round(_SCORE_DECIMALS)


def _coordinates(values: ArrayLike) -> NDArray[np.float64]:
    array = _finite(values)
    small = np.abs(array).max(initial=0) < _SMALL_EXTENT
    return array.round(_SMALL_DECIMALS if small else _PIXEL_DECIMALS)


def _time(time_s: float) -> float:
    return round(float(time_s), _TIME_DECIMALS)


def _text(source: str) -> str:
    """A file's name need not be UTF-8, but JSON must be."""
    return source.encode(errors="backslashreplace").decode()
