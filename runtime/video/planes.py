"""A picture as its decoder stores it, and where each pixel of the shown image lies in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..results import Floats, Image

# TensorRT cannot index bytes, so planes are read as 32-bit words and every line is whole words.
WORD = 4

# The fields of `PlaneLayout.vector`. For each axis of the shown image and each channel, ADDRESSING
# has a scale, an origin, a step, a first and a lane. Pixel p of that axis is sample
# i = floor(p * scale + origin), and adds i * step + first to the address, in words. The fraction
# of a word, in bytes, plus the lane is the place of the sample in its word. That is the last place
# on the axis that counts lines, where a sample needs no shift.
ADDRESSING = slice(0, 30)
SIZE_HW = slice(30, 32)
LAYOUT_FLOATS = 32

LEVELS = 256
RGB_COLOURS: Floats = (np.eye(3)[:, None] * np.arange(LEVELS)[:, None]).astype(np.float32)


class Channel(NamedTuple):
    plane: int
    step: int = 1  # Bytes from one sample to the next.
    first: int = 0
    # How many pixels share a sample.
    across: int = 1
    down: int = 1


def _planar(across: int, down: int) -> tuple[Channel, ...]:
    return Channel(0), Channel(1, 1, 0, across, down), Channel(2, 1, 0, across, down)


# By FFmpeg's names. Pictures in other formats are converted on the host.
FORMATS = {
    "yuv420p": _planar(2, 2),
    "yuvj420p": _planar(2, 2),
    "yuv422p": _planar(2, 1),
    "yuvj422p": _planar(2, 1),
    "yuv444p": _planar(1, 1),
    "yuvj444p": _planar(1, 1),
    "nv12": (Channel(0), Channel(1, 2, 0, 2, 2), Channel(1, 2, 1, 2, 2)),
    "yuyv422": (Channel(0, 2), Channel(0, 4, 1, 2), Channel(0, 4, 3, 2)),
    "rgb24": (Channel(0, 3, 0), Channel(0, 3, 1), Channel(0, 3, 2)),
}


class Orientation(NamedTuple):
    """From the stored picture to the shown one: the transposition comes first."""

    transposed: bool = False
    mirrored_y: bool = False
    mirrored_x: bool = False


class PlaneLayout:
    """What all the pictures of a video share. Its planes are laid end to end, in `shapes`.

    `colours` is [3, LEVELS, 3]: what each level of each channel adds to red, green and blue.
    """

    def __init__(
        self,
        channels: Sequence[Channel],
        stored_hw: tuple[int, int],
        orientation: Orientation,
        colours: Floats,
    ) -> None:
        self.colours = colours
        height, width = stored_hw
        self.size_hw = (width, height) if orientation.transposed else stored_hw
        shapes = {}
        for channel in channels:
            line = -(-width // channel.across) * channel.step
            shapes[channel.plane] = -(-height // channel.down), line + -line % WORD
        self.shapes = list(shapes.values())
        *starts, self.nbytes = np.cumsum([0, *(rows * line for rows, line in self.shapes)]).tolist()

        addressing = np.empty((2, 5, len(channels)))
        for axis, mirrored in enumerate((orientation.mirrored_y, orientation.mirrored_x)):
            for index, (plane, step, first, across, down) in enumerate(channels):
                if axis == orientation.transposed:
                    shared, step, first, lane = down, shapes[plane][1], starts[plane], WORD - 1
                else:
                    shared, lane = across, 0
                scale, origin = (-1, self.size_hw[axis] - 1) if mirrored else (1, 0)
                fields = scale / shared, origin / shared, step / WORD, first / WORD, lane
                addressing[axis, :, index] = fields
        self.vector: Floats = np.r_[addressing.ravel(), self.size_hw].astype("f")


@dataclass(slots=True)
class Planes:
    buffers: list[Image]  # Of `layout.shapes`. They may be views with longer lines.
    layout: PlaneLayout

    @classmethod
    def of_image(cls, image: Image) -> Planes:
        layout = _rgb_layout(image.shape[:2])
        lines = image.reshape(len(image), -1)
        if spare := layout.shapes[0][1] - lines.shape[1]:
            lines = np.pad(lines, ((0, 0), (0, spare)))
        return cls([lines], layout)


@lru_cache(maxsize=64)
def _rgb_layout(size_hw: tuple[int, int]) -> PlaneLayout:
    return PlaneLayout(FORMATS["rgb24"], size_hw, Orientation(), RGB_COLOURS)
