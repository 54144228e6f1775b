"""Sources made of still images: files in a folder, or arrays from Python."""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from ...common.errors import ActedgeError
from ..results import Image
from .frame import MAX_SIDE, Frame, check_file, check_size

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
DEFAULT_FPS = 25.0
_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def natural_key(path: Path) -> tuple[list[list[str | int]], Path]:
    """Sorts frame2 before frame10."""
    parts = (re.split(r"(\d+)", part.casefold()) for part in path.parts)
    return [[int(run) if run.isdecimal() else run for run in runs] for runs in parts], path


class ImageSequence:
    """The images of a folder in natural order, `fps` to the second; or one image file.

    Images of another size are scaled to the first, as the frames of a video are. A later one that
    cannot be read repeats the one before it, with a warning.
    """

    def __init__(self, folder: str | os.PathLike[str], fps: float = DEFAULT_FPS) -> None:
        self.name = os.fspath(folder)
        if not 0 < fps < math.inf:
            raise ActedgeError(f"The frame rate of {self.name} must be above 0, not {fps}.")
        self.fps = fps
        path = Path(folder)
        if path.is_dir():
            self._paths = sorted(filter(_is_image, path.iterdir()), key=natural_key)
        else:
            check_file(path)
            self._paths = [path]
        if not self._paths:
            raise ActedgeError(f"{self.name} holds no images.")
        self.frame_count = len(self._paths)
        self.duration_s = self.frame_count / fps
        height, width, _ = _read(self._paths[0]).shape
        self.size_hw = (height, width)
        self._stand_ins: dict[int, int] = {}

    def __iter__(self) -> Iterator[Frame]:
        for index in range(self.frame_count):
            yield Frame(index, index / self.fps, self.size_hw, partial(self._image, index))

    def _image(self, index: int) -> Image:
        tried = index
        while True:
            tried = self._stand_ins.get(tried, tried)
            try:
                image = _read(self._paths[tried], self.size_hw)
            except _Damaged as error:
                if not tried:
                    raise
                log.warning("%s The image before it is used in its place.", error)
                tried -= 1
            else:
                if tried != index:
                    self._stand_ins[index] = tried
                return image


class ArraySource:
    """Frames made in Python, as (time in seconds, RGB uint8 [height, width, 3]) pairs.

    Give a list, or a function that returns the pairs: a generator can be read only once.
    """

    def __init__(
        self,
        name: str,
        frames: Iterable[tuple[float, Image]] | Callable[[], Iterable[tuple[float, Image]]],
    ) -> None:
        self.name = name
        self.frame_count = len(frames) if isinstance(frames, Sized) else None
        self._frames = frames
        self._spent = False

    def __iter__(self) -> Iterator[Frame]:
        if self._spent:
            raise ActedgeError(
                f"{self.name} was read already. To read again, give a list or a function."
            )
        self._spent = isinstance(self._frames, Iterator)
        first_s, last_s, shape = 0.0, -math.inf, (0, 0, 3)
        pairs = self._frames() if callable(self._frames) else self._frames
        for index, (time_s, pixels) in enumerate(pairs):
            # A copy, since frames are queued and the caller may draw the next into the same array.
            image = np.array(pixels, order="C")
            where = f"Frame {index} of {self.name}"
            if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
                raise ActedgeError(
                    f"{where} is {image.dtype} {image.shape}, not RGB uint8 (height, width, 3)."
                )
            if index == 0:
                first_s, shape = time_s, (image.shape[0], image.shape[1], 3)
                check_size(self.name, *shape[:2])
            if image.shape != shape:
                raise ActedgeError(f"{where} is {image.shape}, but the first was {shape}.")
            if not last_s < time_s < math.inf:
                raise ActedgeError(f"{where} has the time {time_s}; times must be finite and rise.")
            last_s = time_s
            yield Frame(index, float(time_s - first_s), shape[:2], image)


class _Damaged(ActedgeError):
    """An image file that cannot be decoded."""


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def _read(path: Path, size_hw: tuple[int, int] | None = None) -> Image:
    try:
        with PIL.Image.open(path, formats=_FORMATS) as file:
            check_size(str(path), file.height, file.width)
            image = PIL.ImageOps.exif_transpose(file)
            if image.mode in ("I", "I;16", "I;16B"):  # Pillow would clip 16-bit grey to white.
                image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGB")
    except PIL.Image.DecompressionBombError as error:
        raise ActedgeError(f"{path} is over the limit of {MAX_SIDE} pixels a side.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise _Damaged(f"Cannot read the image {path}: {error}.") from error
    if size_hw is not None and size_hw != (image.height, image.width):
        image = image.resize(size_hw[::-1], PIL.Image.Resampling.BILINEAR)
    return np.array(image)
