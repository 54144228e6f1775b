"""Refusing an output that would replace what cannot be made again."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from ....common.errors import ActedgeError
from ....common.files import is_stream, writing
from ...keypoints.file import SUFFIXES as KEYPOINT_SUFFIXES
from ...video.find import FOOTAGE_SUFFIXES, expand_folder
from ...video.images import IMAGE_SUFFIXES


def refuse_live_log(path: Path) -> None:
    """Known by its content: only a camera's results have `unix_s`, or fragments if a video."""
    if os.fspath(path) == "-" or not path.is_file() or is_stream(path) or not path.stat().st_size:
        return
    with (
        writing(path),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        found = data.find(b"mvex", 0, 2048) if data[4:8] == b"ftyp" else data.find(b'unix_s":')
    if found >= 0:
        raise ActedgeError(
            f"{path} holds a live run's results, which a run on files would replace. "
            "Choose another name, or move the file away."
        )


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    """No output may replace an input, lie among its frames, or be read with it the next time.

    A Path is one that the user gave. A str is a source's name: a path, a path with `#` and a part
    of that file, or any other text, which may also be the name of an unrelated folder.
    """
    read: set[Path] = set()
    searched: set[Path] = set()
    for each in inputs:
        names = accumulate(os.fspath(each).split("#"), "{}#{}".format)
        # Path.exists fails on a name that is too long for a file.
        found = {_real(name) for name in names if os.path.exists(name)}  # noqa: PTH110
        read |= found
        searched |= found if isinstance(each, Path) else set()
    for output in outputs:
        if os.fspath(output) == "-" or (is_stream(output) and not output.is_file()):
            continue
        if (real := _real(output)) in read or (_is_image(real) and real in _linked_from(read)):
            raise ActedgeError(f"Cannot write {output}: it is also an input. Choose another name.")
        for place in real, _real(output.parent) / output.name:
            for folder in read.intersection(place.parents):
                if _is_among(place, folder, read, searched=folder in searched):
                    raise ActedgeError(
                        f"Cannot write {output}: it would lie among the inputs in {folder}. "
                        "Choose a place outside that folder."
                    )


def refuse_footage(path: Path) -> None:
    """In `--tubes *.mp4`, the first video is taken for the output, and so is not an input."""
    if path.suffix.lower() in FOOTAGE_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
        with path.open("rb") as file:
            start = file.read(1)
        if start not in b"[{":  # Earlier results can have any name, and can be empty.
            raise ActedgeError(
                f"Cannot write JSON to {path}: it is a video or an image. "
                "Give the option a file name of its own, such as out.json."
            )


def _is_among(output: Path, folder: Path, read: set[Path], *, searched: bool) -> bool:
    suffix = output.suffix.lower()
    below = {path.suffix.lower() for path in read if folder in path.parents}
    if searched and below & KEYPOINT_SUFFIXES:
        return suffix in KEYPOINT_SUFFIXES
    hidden = any(part.startswith(".") for part in output.parent.relative_to(folder).parts)
    if hidden or not (searched or any(map(_is_image, folder.glob("*")))):
        return False
    try:
        sources = expand_folder(folder)
    except ActedgeError:
        return False
    return (searched or folder in sources) and (
        output.parent in sources or suffix in FOOTAGE_SUFFIXES
    )


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()


def _linked_from(folders: Iterable[Path]) -> set[Path]:
    return {_real(path) for folder in folders for path in folder.rglob("*") if path.is_symlink()}
