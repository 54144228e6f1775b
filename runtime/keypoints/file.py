"""Keypoint files, the sources of a skeleton model that runs alone."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from ...common.errors import ActedgeError
from ..video.frame import check_file
from .frame import KeypointFrame
from .json_lines import LineReader, scan_lines
from .npz import ArrayReader

SUFFIXES = frozenset({".jsonl", ".ndjson", ".npz"})


class KeypointFile:
    """One sequence of skeletons, from the JSON Lines of `--frames` or from an .npz archive.

    `joint_count` is 0 if nobody is in the file. Use `keypoint_sources` for a file that may hold
    the frames of several sources.
    """

    def __init__(
        self, path: str | os.PathLike[str], _reader: ArrayReader | LineReader | None = None
    ) -> None:
        self.name = os.fspath(path)
        if _reader is None:
            _reader, *others = _readers(Path(path))
            if others:
                raise ActedgeError(
                    f"{path} holds {len(others) + 1} sources. Open it with keypoint_sources()."
                )
        self._reader = _reader
        self.frame_count = _reader.frame_count
        self.joint_count = _reader.joint_count

    def __iter__(self) -> Iterator[KeypointFrame]:
        return iter(self._reader)


def keypoint_sources(path: str | os.PathLike[str]) -> list[KeypointFile]:
    """Each sequence in a file. If there are several, they are named `<path>#<source>`.

    What a live run added after a restart is `<path>#<source>#2`, and so on.
    """
    readers = _readers(Path(path))
    files = [KeypointFile(path, reader) for reader in readers]
    if len(files) > 1:
        for file, reader in zip(files, readers, strict=True):
            file.name += f"#{reader.source}" + (f"#{reader.run}" if reader.run > 1 else "")
    return files


def _readers(path: Path) -> list[ArrayReader | LineReader]:
    check_file(path)
    return [ArrayReader(path)] if path.suffix.lower() == ".npz" else [*scan_lines(path)]
