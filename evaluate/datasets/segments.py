"""The annotations of ActivityNet and THUMOS14, their mAP, and predictions in the same format."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...common.files import read_text
from ...runtime.analyses.segments.candidates import tiou
from ..average_precision import MeanAP, matched_map
from .rows import Mistakes, spaced_rows

THUMOS14_TIOUS = (0.3, 0.4, 0.5, 0.6, 0.7)
ACTIVITYNET_TIOUS = tuple(percent / 100 for percent in range(50, 100, 5))
# ActivityNet trains on `training` and is scored on `validation`. THUMOS14 trains on `validation`
# and is scored on `test`.
FOR_TRAINING = ("training", "train", "validation")
FOR_SCORING = ("test", "testing", "validation")

_THUMOS_SUBSETS = {"val": "validation", "test": "test"}
_CLASS_FILE = re.compile(r"(?!\.|ambiguous_).+_(val|test)\.txt", re.IGNORECASE)
_SAME_S = 1e-3


class Action(NamedTuple):
    label: str
    start_s: float
    end_s: float
    score: float = 1.0


ByVideo: TypeAlias = Mapping[str, Sequence[Action]]
_Subsets: TypeAlias = dict[str, dict[str, list[Action]]]


class _Annotation(msgspec.Struct):
    segment: tuple[float, float]
    label: str


class _Video(msgspec.Struct):
    subset: str = ""
    annotations: list[_Annotation] = []


class _Database(msgspec.Struct):
    database: dict[str, msgspec.Raw]


def is_annotations(path: Path) -> bool:
    return bool(_class_files(path)) if path.is_dir() else path.suffix.lower() == ".json"


def read_annotations(
    path: Path, subset: str | None = None, usual: Sequence[str] = FOR_SCORING
) -> dict[str, list[Action]]:
    """Each video's actions, from ActivityNet's JSON or a folder of THUMOS14's text files.

    Without a `subset`, it is the only one that has actions, or else the first of `usual` that has.
    """
    subsets = _read_class_files(path) if path.is_dir() else _read_json(path)
    labelled = [name for name, videos in subsets.items() if any(videos.values())]
    if not labelled:
        raise ActedgeError(f"{path} holds no actions.")
    wanted = [subset.casefold()] if subset else labelled if len(labelled) == 1 else usual
    for name in filter(labelled.__contains__, wanted):
        return {video: sorted(actions) for video, actions in subsets[name].items()}
    raise ActedgeError(
        f"{path} has no actions in a subset called {' or '.join(wanted)}. "
        f"Name one of these: {', '.join(labelled)}."
    )


def segment_map(truth: ByVideo, found: ByVideo, thresholds: Sequence[float]) -> dict[float, MeanAP]:
    """By tIoU threshold, as ActivityNet defines it. What is found in an unknown video is false."""
    videos = ((truth.get(name, ()), found.get(name, ())) for name in {**found, **truth})
    return matched_map(videos, _pairwise_tiou, thresholds)


def average_map(by_threshold: Mapping[float, MeanAP]) -> float:
    return sum(each.mean for each in by_threshold.values()) / len(by_threshold)


def _pairwise_tiou(first: list[Action], second: list[Action]) -> NDArray[np.float64]:
    first_s, second_s = (np.array([action[1:3] for action in each]) for each in (first, second))
    return tiou(first_s[:, None], second_s)


def write_predictions(path: Path, found: ByVideo) -> None:
    results = {
        video: [
            {"segment": each[1:3], "label": each.label, "score": each.score} for each in actions
        ]
        for video, actions in found.items()
    }
    document = {"version": "VERSION 1.3", "external_data": {}, "results": results}
    path.write_bytes(msgspec.json.encode(document))


def _read_json(path: Path) -> _Subsets:
    try:
        database = msgspec.json.decode(read_text(path), type=_Database).database
    except msgspec.DecodeError as error:
        raise ActedgeError(f"{path} is not in ActivityNet's format: {error}.") from error
    subsets: _Subsets = defaultdict(dict)
    mistakes = Mistakes()
    for name, raw in database.items():
        try:
            # Some conversions of THUMOS14 write their times as strings.
            video = msgspec.json.decode(raw, type=_Video, strict=False)
            actions = [_action(each.label, *each.segment) for each in video.annotations]
            subsets[video.subset.casefold()][name] = actions
        except ValueError as error:
            mistakes.add(ActedgeError(f"{path}, video {name}: {error}."))
    mistakes.raise_any()
    return subsets


def _class_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _CLASS_FILE.fullmatch(path.name))


def _read_class_files(folder: Path) -> _Subsets:
    if not (paths := _class_files(folder)):
        raise ActedgeError(f"{folder} holds no files named CLASS_val.txt or CLASS_test.txt.")
    subsets: _Subsets = defaultdict(lambda: defaultdict(list))
    mistakes = Mistakes()
    for path in paths:
        label, _, end = path.stem.rpartition("_")
        for row in spaced_rows(path):
            with mistakes:
                row.expect("video start end", 3)
                try:
                    action = _action(label, row.seconds(1, "the start"), row.seconds(2, "the end"))
                except ValueError as error:
                    raise row.error(str(error)) from error
                subsets[_THUMOS_SUBSETS[end.lower()]][row.cells[0]].append(action)
    mistakes.raise_any()
    return subsets


def _action(label: str, start_s: float, end_s: float) -> Action:
    if not -float("inf") < start_s <= end_s < float("inf"):
        raise ValueError(f"{label} cannot last from {start_s:g} s to {end_s:g} s")
    if not label.strip():
        raise ValueError(f"the action at {start_s:g} s has no label")
    return Action(label.strip(), start_s, end_s)


def distinct(actions: list[Action]) -> list[Action]:
    """Without repeats and actions under a millisecond, as in ActionFormer's evaluator."""
    kept: list[Action] = []
    for action in sorted(actions):
        earliest = bisect_left(kept, (action.label, action.start_s - _SAME_S))
        repeats = any(abs(action.end_s - other.end_s) <= _SAME_S for other in kept[earliest:])
        if not repeats and action.end_s - action.start_s >= _SAME_S:
            kept.append(action)
    return kept
