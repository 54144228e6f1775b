"""AVA's annotation files and its frame-mAP."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ...common.errors import ActedgeError
from ...common.files import read_text
from ...runtime.results import Floats, FrameResult
from ..average_precision import MeanAP
from ..frames import ScoredBoxes, TrueBoxes, frame_map
from .rows import Mistakes, Row, csv_rows, label_key

KeyFrameId: TypeAlias = tuple[str, int]  # a video and a second
AvaTruth: TypeAlias = dict[KeyFrameId, list[list[float]]]  # rows of x1, y1, x2, y2, class id

CLASS_COUNT = 80
_TOO_RARE = {2, 16, 18, 19, 21, 23, 25, 31, 32, 33, 35, 39, 40, 42, 44, 50, 53, 55, 71, 75}
EVALUATED_IDS = frozenset(range(1, CLASS_COUNT + 1)) - _TOO_RARE
# ActivityNet's get_ava_performance.py keeps this many pairs of a box and a class in a key frame.
OFFICIAL_ROWS = 50
FRAMES_FPS = 30.0  # The rate at which AVA's films are usually cut into frames.

# The annotated part of each film, which is often kept as a file of its own.
_CUT_START_S, _CUT_LENGTH_S = 900, 901


def read_ava_csv(path: Path) -> AvaTruth:
    """Each key frame's boxes, in 0..1. A row of two values is a key frame with nobody in it."""
    truth: AvaTruth = {}
    mistakes = Mistakes()
    for _, key_frame, box in ava_rows(path, mistakes):
        truth.setdefault(key_frame, []).extend([box] if box else [])
    mistakes.raise_any()
    if not truth:
        raise ActedgeError(f"{path} holds no annotations.")
    return truth


def ava_rows(path: Path, mistakes: Mistakes) -> Iterator[tuple[Row, KeyFrameId, list[float]]]:
    """Each sound row, with its key frame and its x1, y1, x2, y2 and class id, if it has a box."""
    for row in csv_rows(path):
        box = []
        with mistakes:
            row.expect("video,second,x1,y1,x2,y2,class[,person]", 2, 7, 8)
            if len(row.cells) > 2:
                box = row.box_xyxy(2)
                if min(box) < -0.5 or max(box) > 1.5:
                    raise row.error(f"the box {box} must be in fractions of the frame, from 0 to 1")
                box.append(row.integer(6, "the class", least=1))
            yield row, _key_frame(row), box


def cut_offset_s(first_second: int, duration_s: float) -> int:
    """The second of the film at which a video starts: it may be the annotated 15 minutes alone."""
    return _CUT_START_S if first_second >= _CUT_START_S and duration_s < _CUT_LENGTH_S + 0.5 else 0


def read_exclusions(path: Path) -> set[KeyFrameId]:
    excluded = set()
    for row in csv_rows(path):
        row.expect("video,second", 2)
        excluded.add(_key_frame(row))
    return excluded


def _key_frame(row: Row) -> KeyFrameId:
    if not row.cells[0]:
        raise row.error("the video is missing")
    return row.cells[0], row.integer(1, "the second", least=0)


def read_label_map(path: Path) -> dict[int, str]:
    """The names by id in a `.pbtxt` file, whose blocks have `name` and `id` or `label_id`."""
    text = re.sub(r"(?m)^[ \t]*#.*", "", read_text(path))
    names = {}
    for block in re.finditer(r"\{([^{}]*)(\}?)", text):
        name = re.search(r"""\bname\s*:\s*(["'])(.*?)\1""", block[1])
        number = re.search(r"\b(?:label_)?id\s*:\s*([1-9]\d{0,5})\b", block[1])
        if not (name and number and block[2]) or int(number[1]) in names:
            row = Row(path, text.count("\n", 0, block.start()) + 1, [])
            raise row.error("a label needs a quoted name, an id of its own and a closing brace")
        names[int(number[1])] = name[2]
    if not names:
        raise ActedgeError(f'{path} holds no labels like `item {{ name: "sit" id: 11 }}`.')
    return names


def official_names() -> dict[int, str]:
    listed = files("actedge.recipes") / "labels" / "ava.txt"
    return dict(enumerate(listed.read_text("utf-8").splitlines(), 1))


def class_columns(
    labels: Sequence[str], label_map: Mapping[int, str] | None, annotated: Collection[float]
) -> dict[int, int]:
    """The bundle's column for each class id to score. Only the `annotated` ones must have one."""
    if label_map is None:
        if len(labels) < CLASS_COUNT:
            raise ActedgeError(
                f"The bundle has {len(labels)} labels, not AVA's {CLASS_COUNT}. "
                "For other classes in AVA's format, give their label map."
            )
        # Training may have put AVA's labels in another order. Other names can only go by place.
        named = _columns_by_name(labels, official_names())
        return {n: named[n] if len(named) == CLASS_COUNT else n - 1 for n in EVALUATED_IDS}
    columns = _columns_by_name(labels, label_map)
    if lacking := [n for n in label_map if n in annotated and n not in columns]:
        names = ", ".join(f"{label_map[number]!r} ({number})" for number in lacking)
        raise ActedgeError(
            f"The bundle has no label for the label map's {names}. "
            "Use a bundle made for this data set."
        )
    return columns


def _columns_by_name(labels: Sequence[str], names: Mapping[int, str]) -> dict[int, int]:
    exact = {label_key(label): column for column, label in enumerate(labels)}
    ours, theirs = (list(map(_without_examples, each)) for each in (labels, names.values()))
    columns = {}
    for (number, name), short in zip(names.items(), theirs, strict=True):
        if label_key(name) in exact:
            columns[number] = exact[label_key(name)]
        elif ours[number - 1 : number] == [short]:
            columns[number] = number - 1
        # `kick (an object)` and `kick (a person)` are alike without their brackets.
        elif ours.count(short) == theirs.count(short) == 1:
            columns[number] = ours.index(short)
    return columns


def _without_examples(name: str) -> list[str]:
    """AVA's names are written with and without their brackets, as in `ride (e.g., a bike)`."""
    return re.sub(r"\(.*?\)", " ", name).casefold().split()


def detect_key_frames(
    results: Iterable[FrameResult], seconds: Sequence[int]
) -> list[tuple[Floats, Floats]]:
    """The boxes (in 0..1) and scores of the frame nearest to each of a film's `seconds`."""
    nearest: dict[int, tuple[float, Floats, Floats]] = {}
    source, end_s, last_second = "", 0.0, max(seconds)
    for result in results:
        source, end_s, second = result.source, result.time_s, round(result.time_s)
        if second > last_second:
            break
        distance_s = abs(result.time_s - second)
        if second not in nearest or distance_s < nearest[second][0]:
            size = np.array(result.size_hw[::-1] * 2, np.float32)
            nearest[second] = (distance_s, result.people.boxes_xyxy / size, result.people.actions)
    offset = cut_offset_s(min(seconds), end_s)
    for second in seconds:
        if second - offset not in nearest:
            raise ActedgeError(
                f"{source} is {end_s:.0f} s long and has no frame for the annotated second "
                f"{second}. Give the whole film, or its 15 minutes from second {_CUT_START_S}."
            )
    return [nearest[second - offset][1:] for second in seconds]


def ava_map(
    truth: AvaTruth,
    detections: Mapping[KeyFrameId, tuple[Floats, Floats]],
    labels: Sequence[str],
    columns: Mapping[int, int],
    most_rows: int | None = None,
) -> MeanAP:
    """Frame-mAP at IoU 0.5 over the key frames in `detections` and the class ids in `columns`.

    With `most_rows`, only that many of a key frame's best scores for those classes count.
    """
    places = {number: place for place, number in enumerate(columns)}
    true = np.reshape(
        [
            (frame, *row[:4], places[int(row[4])])
            for frame, key in enumerate(detections)
            for row in truth[key]
            if row[4] in places
        ],
        (-1, 6),
    )
    boxes = [found for found, _ in detections.values()]
    scores = [found[:, list(columns.values())] for _, found in detections.values()]
    for each in scores if most_rows else ():
        each.flat[np.argsort(-each, axis=None, kind="stable")[most_rows:]] = 0
    frames = np.repeat(np.arange(len(boxes)), [len(found) for found in boxes])
    return frame_map(
        TrueBoxes(true[:, 0].astype(np.int64), true[:, 1:5], true[:, 5].astype(np.int64)),
        ScoredBoxes(frames, np.concatenate(boxes), np.concatenate(scores)),
        [labels[column] for column in columns.values()],
        pad=0,
    )
