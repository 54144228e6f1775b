"""The two simplest formats: a folder for each class, and a table of file, start, end and label."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np

from ...common.errors import ActedgeError
from ...evaluate.datasets.clips import (
    CLIP_HEADINGS,
    SEGMENT_HEADINGS,
    clip_in,
    read_skeletons,
    span_in,
)
from ...evaluate.datasets.rows import Mistakes, table_rows
from ...runtime.keypoints.file import SUFFIXES as KEYPOINT_SUFFIXES
from ...runtime.keypoints.file import KeypointFile
from ...runtime.video.find import VIDEO_SUFFIXES
from ...runtime.video.images import IMAGE_SUFFIXES, natural_key
from .dataset import Dataset, LabelledSegment, SkeletonClip
from .footage import open_video
from .pseudo_labels import on_ticks

_HEADINGS = {**SEGMENT_HEADINGS, "who": ()}
_WHO = 4


def read_class_folders(root: Path) -> Dataset:
    raw, mistakes = Dataset(), Mistakes()
    folders = sorted(filter(_is_shown_folder, root.iterdir()), key=natural_key)
    if not folders:
        raise ActedgeError(
            f"{root} holds no folders. Put its clips in a folder for each class, or give the "
            "file that labels them."
        )
    if loose := [path for path in root.iterdir() if _is_clip_file(path)]:
        raw.skipped += [f"{path}: it is in no class's folder" for path in sorted(loose)]
    for folder in folders:
        label, clips = raw.column(folder.name), _clips_in(folder, raw.skipped)
        if not clips:
            mistakes.add(ActedgeError(f"{folder} holds no videos and no folders of frames."))
        for path in clips:
            with mistakes:
                if path.suffix.lower() in KEYPOINT_SUFFIXES:
                    _add_keypoint_file(raw, path, label)
                else:
                    open_video(path)
                    raw.segments.append(LabelledSegment(path, label, str(path)))
    mistakes.raise_any()
    return raw


def has_header(path: Path) -> bool:
    return table_rows(path, _HEADINGS, CLIP_HEADINGS, Mistakes()) is not None


def read_segment_table(path: Path) -> Dataset | None:
    """None if the file has no header with `file` and `label`."""
    raw, mistakes = Dataset(), Mistakes()
    rows = table_rows(path, _HEADINGS, CLIP_HEADINGS, mistakes)
    if rows is None:
        return None
    durations_s: dict[Path, float] = {}
    for row in rows:
        with mistakes:
            clip = clip_in(row)
            file, label = Path(os.path.normpath(path.parent / clip.file)), raw.column(clip.label)
            start_s, end_s = span_in(row)
            who = row.cells[_WHO].casefold()
            if who not in ("", "left", "right", "all"):
                raise row.error(f"`who` is left, right, all or empty, not {row.cells[_WHO]!r}")
            is_keypoints = file.suffix.lower() in KEYPOINT_SUFFIXES
            if is_keypoints and (start_s, end_s) != (0, math.inf):
                raise row.error("a keypoint file is one clip; leave its start and end empty")
            try:
                if is_keypoints:
                    _add_keypoint_file(raw, file, label)
                    continue
                if file not in durations_s:
                    durations_s[file] = open_video(file).duration_s or math.inf
            except ActedgeError as error:
                raise row.error(str(error).rstrip(".")) from error
            if start_s >= durations_s[file]:
                raise row.error(
                    f"it starts at {start_s:g} s, but {clip.file} is {durations_s[file]:.1f} s long"
                )
            where = f"{path}, line {row.line}"
            raw.segments.append(LabelledSegment(file, label, where, start_s, end_s, who))
    mistakes.raise_any()
    return raw


def _add_keypoint_file(raw: Dataset, path: Path, label: int) -> None:
    people, frame_hw = read_skeletons(path)
    if not len(people):
        raw.skipped.append(f"{path}: nobody is in it")
        raw.given_labels |= {label}
        return
    times_s, rate_hz = np.array([frame.time_s for frame in KeypointFile(path)]), None
    # Frames that are seconds apart are no motion to cut windows from.
    if 0 < (duration_s := float(times_s[-1] - times_s[0])) < len(times_s):
        rate_hz, seen = (len(times_s) - 1) / duration_s, np.asarray(people.any(axis=(2, 3)))
        span = times_s[seen[0]][0], times_s[seen[0]][-1]
        each = zip(people, seen, strict=True)
        people = np.stack([on_ticks(times_s[has], own[has], span, rate_hz) for own, has in each])
    raw.clips.append(SkeletonClip(people, frame_hw, label, str(path), rate_hz))


def _clips_in(folder: Path, skipped: list[str]) -> list[Path]:
    """The videos and keypoint files in and below a folder; if none, its folders of frames."""
    paths = [path for path in folder.iterdir() if _is_clip_file(path)]
    for inner in filter(_is_shown_folder, folder.iterdir()):
        if below := _clips_in(inner, skipped):
            paths += below
        elif any(path.suffix.lower() in IMAGE_SUFFIXES for path in inner.iterdir()):
            paths.append(inner)
    paths.sort(key=natural_key)
    if files := [path for path in paths if not path.is_dir()]:
        # They may be thumbnails, or the frames of those very videos.
        skipped += [f"{path}: it is images beside videos" for path in paths if path.is_dir()]
    return files or paths


def _is_clip_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return (suffix in VIDEO_SUFFIXES or suffix in KEYPOINT_SUFFIXES) and path.name[0] != "."


def _is_shown_folder(path: Path) -> bool:
    # Archives made on a Mac, and some network drives, leave these beside the real folders.
    return path.is_dir() and not path.name.startswith((".", "__MACOSX", "@eaDir"))
