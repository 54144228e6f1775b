"""A frame, and what every source of frames offers."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from ...common.errors import ActedgeError
from ..results import Image
from .planes import Planes

MAX_SIDE = 8192


class Frame:
    """One picture of a source. `index` and `time_s` are 0 on the first, and only ever rise."""

    __slots__ = ("_lock", "_pixels", "_planes", "index", "size_hw", "time_s")

    def __init__(
        self,
        index: int,
        time_s: float,
        size_hw: tuple[int, int],
        pixels: Image | Callable[[], Image],
        planes: Callable[[], Planes | None] | None = None,
    ) -> None:
        self.index = index
        self.time_s = time_s
        self.size_hw = size_hw
        self._pixels = pixels
        self._planes = planes
        self._lock = threading.Lock()

    @property
    def image(self) -> Image:
        """Contiguous RGB [height, width, 3] as a player shows it, converted on first use."""
        with self._lock:
            if callable(self._pixels):
                self._pixels, self._planes = self._pixels(), None  # Lets the picture go.
            return self._pixels

    @property
    def planes(self) -> Planes | None:
        """The decoder's own memory, if a GPU can read it, until `image` takes its place."""
        planes = self._planes
        return planes() if planes else None


class Source(Protocol):
    """Frames of one size, in order. Each iteration starts again from the first."""

    @property
    def name(self) -> str: ...

    @property
    def frame_count(self) -> int | None:
        """For progress bars: a video's header can be wrong."""

    def __iter__(self) -> Iterator[Frame]: ...


def check_size(name: str, height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise ActedgeError(
            f"{name} is {width}x{height}, over the limit of {MAX_SIDE} pixels a side. "
            "Scale it down first."
        )


def check_file(path: Path) -> None:
    if not path.exists():
        raise ActedgeError(f"There is no file or folder at {path}.")
    if not path.is_file():
        raise ActedgeError(f"{path} is a folder, pipe or device, not a file.")
    if not path.stat().st_size:
        raise ActedgeError(f"{path} is empty.")
    if not os.access(path, os.R_OK):
        raise ActedgeError(f"Cannot read {path}: permission denied.")
