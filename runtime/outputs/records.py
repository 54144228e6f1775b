"""Frames, tubes and events as JSON, alike in a run on files and in a live one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...common.secrets import redact
from ..results import Event, FrameResult, People, Segment, Tube
from .names import as_utf8

# `actions` leaves out lower scores: AVA and NTU together have 140 labels, nearly all near zero.
ACTION_FLOOR = 0.01
_SCORE_DECIMALS = 4
_TIME_DECIMALS = 6
_PIXEL_DECIMALS = 2
# Coordinates that all stay under this are metres or shares of the frame, and need finer steps.
_SMALL_EXTENT, _SMALL_DECIMALS = 16, 5

_encode = msgspec.json.Encoder().encode


class FrameLines:
    """Encodes frames. Those between ticks repeat the last tick's people, which are encoded once."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[People, msgspec.Raw]] = {}

    def __call__(self, result: FrameResult) -> bytes:
        last = self._last.pop(result.source, None)
        if last is None or last[0] is not result.people:
            last = result.people, msgspec.Raw(_encode(_people_records(result.people)))
        if not result.is_last:
            self._last[result.source] = last
        record: dict[str, Any] = {
            "source": as_utf8(result.source),
            "frame": int(result.frame),
            "time_s": _time(result.time_s),
            "width": int(result.size_hw[1]),
            "height": int(result.size_hw[0]),
            "people": last[1],
        }
        if result.left_out:
            record["left_out"] = int(result.left_out)
        if result.unix_s is not None:
            record |= {"unix_s": _time(result.unix_s), "dropped": int(result.dropped)}
        return _encode(record) + b"\n"


def list_items(items: Sequence[bytes], *, first: bool) -> bytes:
    """The next items of a JSON list, one a line."""
    return (b"[\n" if first else b",\n") + b",\n".join(items) if items else b""


def list_end(*, empty: bool) -> bytes:
    return b"[]\n" if empty else b"\n]\n"


def tube_records(result: FrameResult) -> list[bytes]:
    return [_tube_record(tube, result) for tube in result.tubes + result.segments]


def _tube_record(tube: Tube | Segment, result: FrameResult) -> bytes:
    """`result` is the one that carried the tube, and ties a live source's time to the clock."""
    record = {
        "source": as_utf8(tube.source),
        "track": int(tube.track) if isinstance(tube, Tube) else None,
        "label": tube.label,
        "score": _scores(tube.score).tolist(),
        "start_frame": int(tube.start_frame),
        "end_frame": int(tube.end_frame),
        "start_s": _time(tube.start_s),
        "end_s": _time(tube.end_s),
    }
    if result.unix_s is not None:
        record["start_unix_s"] = _time(result.unix_s - result.time_s + tube.start_s)
    if isinstance(tube, Segment):
        return _encode(record | {"stage": tube.stage, "boxes_xyxy": []})
    if tube.continues:
        record["continues"] = True
    return _encode(record | {"boxes_xyxy": _coordinates(tube.boxes_xyxy).tolist()})


@dataclass(frozen=True)
class TracedEvent(Event):
    """With an id that is the same in every output, and the path of its evidence clip."""

    id: str = ""
    clip: str | None = None


def event_line(event: Event) -> bytes:
    return _encode(event_record(event)) + b"\n"


def event_record(event: Event) -> dict[str, Any]:
    record = {
        "type": event.type,
        "source": as_utf8(event.source),
        "time_s": _time(event.time_s),
        "unix_s": None if event.unix_s is None else _time(event.unix_s),
        "track": None if event.track is None else int(event.track),
        "label": event.label,
        "score": None if event.score is None else _scores(event.score).tolist(),
        "stage": event.stage,
        "rule": event.rule,
        "zone": event.zone,
        "reason": event.reason and as_utf8(redact(event.reason)),
    }
    if isinstance(event, TracedEvent):
        record |= {"id": event.id, "clip": event.clip and as_utf8(event.clip)}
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
