"""UCF101's lists of videos, in which a video's folder is its class."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from ...runtime.video.find import VIDEO_SUFFIXES
from ..protocols import video_copies
from .rows import Mistakes, Row, spaced_rows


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
