"""Tables and lists of labelled clips, and the skeletons in keypoint files."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from ...common.errors import ActedgeError
from ...runtime.keypoints.file import KeypointFile
from ...runtime.results import Floats
from ...runtime.video.find import VIDEO_SUFFIXES
from .rows import Mistakes, Row, spaced_rows, table_rows
from .videos import video_copies

CLIP_HEADINGS = {
    "file": ("filename", "file name", "path", "video", "clip"),
    "label": ("action", "class", "activity"),
}
_TIME_SUFFIXES = ("", " s", " sec", " seconds", " time", "time", " time s")
SEGMENT_HEADINGS = {
    **CLIP_HEADINGS,
    "start": [word + end for word in ("start", "begin", "from") for end in _TIME_SUFFIXES],
    "end": [word + end for word in ("end", "stop", "to") for end in _TIME_SUFFIXES],
}
TIME_HEADINGS = [*(f"time{end}" for end in _TIME_SUFFIXES), "timestamp", "seconds"]
_START, _END = 2, 3
_MOST_PEOPLE = 2  # that a skeleton network takes


class Clip(NamedTuple):
    file: str
    label: str
    row: Row


def span_in(row: Row) -> tuple[float, float]:
    """The start and the end of a row that starts with `SEGMENT_HEADINGS`."""
    start_s = row.seconds(_START, "the start") if row.cells[_START] else 0.0
    end_s = row.seconds(_END, "the end") if row.cells[_END] else math.inf
    if end_s <= start_s:
        raise row.error(f"the end, {end_s:g} s, must come after the start, {start_s:g} s")
    return start_s, end_s


def read_clip_labels(path: Path) -> list[Clip]:
    """A CSV file with the columns `file` and `label`, in any order and among any others."""
    mistakes = Mistakes()
    clips: dict[str, Clip] = {}
    for row in clip_rows(path, CLIP_HEADINGS, mistakes):
        with mistakes:
            clip = clip_in(row)
            if clip.file in clips:
                raise row.error(f"{clip.file} is already on line {clips[clip.file].row.line}")
            clips[clip.file] = clip
    mistakes.raise_any()
    return list(clips.values())


def clip_rows(path: Path, headings: Mapping[str, Collection[str]], mistakes: Mistakes) -> list[Row]:
    if (rows := table_rows(path, headings, CLIP_HEADINGS, mistakes)) is None:
        raise ActedgeError(f"{path} needs a header row with the columns `file` and `label`.")
    return rows


def clip_in(row: Row) -> Clip:
    """The clip of a row that starts with `CLIP_HEADINGS`."""
    clip = Clip(row.cells[0].replace("\\", "/"), row.cells[1], row)
    if not clip.file or not clip.label:
        raise row.error(f"the {'label' if clip.file else 'file'} is missing")
    return clip


def read_skeletons(path: Path) -> tuple[Floats, tuple[int, int]]:
    """A keypoint file as [people, frames, joints, 3], and its frame size.

    The longest track comes first. Tracks that are never seen together count as one person, so
    that a broken track does not make a pair.
    """
    file = KeypointFile(path)
    frames = list(file)
    by_track = defaultdict(list)
    for index, frame in enumerate(frames):
        for track, joints in zip(frame.tracks.tolist(), frame.keypoints, strict=True):
            by_track[track].append((index, joints))
    people = np.zeros((_MOST_PEOPLE, len(frames), file.joint_count, 3), np.float32)
    for seen in sorted(by_track.values(), key=len, reverse=True):
        indices = [index for index, _ in seen]
        if free := [person for person in people if not person[indices].any()]:
            free[0][indices] = [joints for _, joints in seen]
    return people[people.any(axis=(1, 2, 3))], frames[0].size_hw


def is_clip_list(path: Path) -> bool:
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    return any(map(_entry, list(spaced_rows(path))[:1]))


def read_clip_list(path: Path, folders: Sequence[Path]) -> list[tuple[Path, str]]:
    """The video and label of each `Class/video.avi [number]`, in the first folder that has it."""
    clips, mistakes = {}, Mistakes()
    for row in spaced_rows(path):
        with mistakes:
            if not (entry := _entry(row)):
                raise row.error(f"expected `Class/video.avi`, not {' '.join(row.cells)!r:.120}")
            name = entry.with_suffix("").as_posix()
            copies = (copy for folder in folders for copy in video_copies(folder, name, True))
            if not (video := next(copies, None)):
                raise row.error(f"{entry.as_posix()} is not in {' or '.join(map(str, folders))}")
            clips[video] = entry.parent.name
    mistakes.raise_any()
    return list(clips.items())


def _entry(row: Row) -> PureWindowsPath | None:
    words = row.cells[:-1] if row.cells[-1].isdecimal() else row.cells
    entry = PureWindowsPath(" ".join(words))  # It splits at either kind of slash.
    return entry if entry.parent.name and entry.suffix.lower() in VIDEO_SUFFIXES else None
