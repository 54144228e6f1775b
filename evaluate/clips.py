"""Labelled skeleton clips."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..runtime.errors import ActedgeError
from ..runtime.results import Floats
from ..runtime.skeleton.keypoint_files import KeypointFile
from .rows import Row, csv_rows

_MOST_PEOPLE = 2  # that a skeleton network takes


class Clip(NamedTuple):
    file: str
    label: str
    row: Row


def read_clip_labels(path: Path) -> list[Clip]:
    """A CSV file with the columns `file` and `label`, in any order and among any others."""
    # Spreadsheets choose the separator by locale; the right one splits off both headings.
    for delimiter in ",;\t":
        rows = csv_rows(path, delimiter)
        for header in rows:
            names = [cell.casefold() for cell in header.cells]
            if "file" in names and "label" in names:
                return _clips(header, names, list(rows))
    raise ActedgeError(f"{path} needs a header row with the columns `file` and `label`.")


def _clips(header: Row, names: list[str], rows: list[Row]) -> list[Clip]:
    if names.count("file") + names.count("label") > 2:
        raise header.error("there must be one `file` column and one `label` column")
    clips: dict[str, Clip] = {}
    for row in rows:
        if len(row.cells) > len(names):
            raise row.error(f"{len(row.cells)} values, but the header has {len(names)} columns")
        cells = dict(zip(names, row.cells, strict=False))
        clip = Clip(cells.get("file", "").replace("\\", "/"), cells.get("label", ""), row)
        if not clip.file or not clip.label:
            raise row.error(f"the {'label' if clip.file else 'file'} is missing")
        if clip.file in clips:
            raise row.error(f"{clip.file} is already on line {clips[clip.file].row.line}")
        clips[clip.file] = clip
    if not clips:
        raise header.error("no clips follow the header")
    return list(clips.values())


def read_skeletons(path: Path) -> tuple[Floats, tuple[int, int]]:
    """A keypoint file as [people, frames, joints, 3], and its frame size.

    The longest track comes first. Tracks that are never seen together count as one person, so
    that a broken track does not make a pair.
    """
    file = KeypointFile(path)
    frames = list(file)
    sightings = defaultdict(list)
    for index, frame in enumerate(frames):
        for track, joints in zip(frame.tracks.tolist(), frame.keypoints, strict=True):
            sightings[track].append((index, joints))
    people = np.zeros((_MOST_PEOPLE, len(frames), file.joint_count, 3), np.float32)
    for seen in sorted(sightings.values(), key=len, reverse=True):
        indices = [index for index, _ in seen]
        if free := [person for person in people if not person[indices].any()]:
            free[0][indices] = [joints for _, joints in seen]
    return people[people.any(axis=(1, 2, 3))], frames[0].size_hw
