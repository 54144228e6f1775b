"""From the paths that a user gives to sources."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ...common.errors import ActedgeError
from .file import VideoFile
from .frame import Source
from .images import DEFAULT_FPS, IMAGE_SUFFIXES, ImageSequence, natural_key

VIDEO_SUFFIXES = frozenset(
    {
        *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
        *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf", ".dv", ".dav", ".gif", ".ivf"),
        *(".y4m", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
    }
)
FOOTAGE_SUFFIXES = VIDEO_SUFFIXES | IMAGE_SUFFIXES


def find_sources(
    paths: Iterable[str | os.PathLike[str]], *, fps: float = DEFAULT_FPS, hardware: bool = False
) -> list[Source]:
    """Open and check every source, each once, so that a mistake shows before any work is done.

    A folder gives the videos in and below it. If there are none, each folder of images in it is
    a sequence at `fps`.
    """
    sources: dict[Path, Source] = {}
    for given in paths:
        if "://" in os.fspath(given) and not Path(given).exists():
            # The address is left out of the message, since it may hold a password.
            raise ActedgeError("A source must be a local file or folder, not a network address.")
        for path in expand_folder(Path(given)) if Path(given).is_dir() else [Path(given)]:
            if path.resolve() not in sources:
                stills = path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES
                source = ImageSequence(path, fps) if stills else VideoFile(path, hardware=hardware)
                sources[path.resolve()] = source
    return list(sources.values())


def expand_folder(folder: Path) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    videos = {path for path in files if path.suffix.lower() in VIDEO_SUFFIXES}
    found = videos or {path.parent for path in files if path.suffix.lower() in IMAGE_SUFFIXES}
    if not found:
        raise ActedgeError(f"{folder} holds no videos and no images.")
    return sorted(found, key=natural_key)


def _refuse(error: OSError) -> None:
    raise ActedgeError(f"Cannot read {error.filename}: {error.strerror}.") from error
