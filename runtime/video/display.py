"""From a decoded picture to the RGB image that a player shows."""

from __future__ import annotations

import threading
from fractions import Fraction
from functools import cache, partial
from typing import cast

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from ..results import Floats, Image
from .frame import Frame
from .planes import FORMATS, LEVELS, Orientation, PlaneLayout, Planes

_UNTAGGED = (2, 0)  # AVCOL_SPC_UNSPECIFIED, AVCOL_RANGE_UNSPECIFIED
# From (top to bottom, left to right) to the argument of cv2.flip.
_FLIP_CODES = {(False, True): 1, (True, False): 0, (True, True): -1}

# Setting up a reformatter costs more than using it, and one cannot be shared between threads.
_per_thread = threading.local()
# FFmpeg blends the chroma of these, and repeats that of their planar twins. Going through the twin
# gives the same RGB from a hardware decoder as from software, and as on a GPU.
_PLANAR_TWINS = {"nv12": "yuv420p", "yuyv422": "yuv422p"}
_SIDE = 512  # Of the test picture. Any size is exact with SIMD; in plain C, larger fits better.
_FITTING_ROUNDS = 4


class Display:
    """Colour, pixel shape, rotation and mirroring, as a video's first frame declares them.

    Later frames of another size are scaled to the first, so that coordinates keep their meaning.
    """

    def __init__(self, first: av.VideoFrame, pixel_aspect: Fraction | None) -> None:
        self._height = first.height
        self._width = max(round(first.width * (pixel_aspect or 1)), 1)
        self._colour_tags = first.colorspace, first.color_range
        # libavutil/display.h: the stored point (x, y) is shown at (a x + c y, b x + d y).
        # Not `first.side_data`, which PyAV 17 keeps in a cycle with the whole picture.
        matrix = SideDataContainer(first).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else memoryview(matrix).cast("i")[:5]
        transposed = abs(b) > abs(a)
        mirrored = (b < 0, c < 0) if transposed else (d < 0, a < 0)
        self._orientation = Orientation(transposed, *mirrored)
        self._flip_code = _FLIP_CODES.get(mirrored)
        self.size_hw = (self._width, self._height) if transposed else (self._height, self._width)
        self._layouts: dict[tuple[str, int, int], PlaneLayout] = {}

    def frame(self, index: int, time_s: float, picture: av.VideoFrame) -> Frame:
        image, planes = partial(self.show, picture), partial(self.planes, picture)
        return Frame(index, time_s, self.size_hw, image, planes)

    def show(self, picture: av.VideoFrame) -> Image:
        self._tag(picture)
        image = to_rgb(picture, self._height, self._width)
        if self._orientation.transposed:
            image = np.asarray(cv2.transpose(image))
        if self._flip_code is not None:
            image = np.asarray(cv2.flip(image, self._flip_code))
        return np.ascontiguousarray(image)

    def planes(self, picture: av.VideoFrame) -> Planes | None:
        """The picture's own memory. None where only FFmpeg can give the pixels of `show`."""
        self._tag(picture)
        kind = picture.format.name, picture.colorspace, picture.color_range
        stored_hw = picture.height, picture.width
        if kind[0] not in FORMATS or stored_hw != (self._height, self._width):
            return None
        if self._height % 2 or self._width % 2:  # FFmpeg then blends chroma, or rounds otherwise.
            return None
        if kind not in self._layouts:
            colours = colour_table(*kind)
            self._layouts[kind] = PlaneLayout(
                FORMATS[kind[0]], stored_hw, self._orientation, colours
            )
        layout = self._layouts[kind]
        buffers = []
        for plane, (_, line) in zip(picture.planes, layout.shapes, strict=True):
            if plane.line_size < line:  # Stored bottom up, or packed with no padding.
                return None
            buffers.append(lines_of(plane)[:, :line])
        return Planes(buffers, layout)

    def _tag(self, picture: av.VideoFrame) -> None:
        # Pictures from a Jetson's decoder, or from NVDEC under PyAV 17, arrive without their tags.
        if (picture.colorspace, picture.color_range) == _UNTAGGED:
            picture.colorspace, picture.color_range = self._colour_tags


def to_rgb(picture: av.VideoFrame, height: int, width: int) -> Image:
    if not hasattr(_per_thread, "to_rgb"):
        _per_thread.to_planar, _per_thread.to_rgb = VideoReformatter(), VideoReformatter()
    if twin := _PLANAR_TWINS.get(picture.format.name):
        tags = picture.colorspace, picture.color_range
        picture = _per_thread.to_planar.reformat(picture, format=twin)
        picture.colorspace, picture.color_range = tags
    image: Image = _per_thread.to_rgb.reformat(picture, width, height, "rgb24").to_ndarray()
    return image


def lines_of(plane: VideoPlane) -> Image:
    return np.frombuffer(cast(bytes, plane), np.uint8).reshape(-1, plane.line_size)


@cache
def colour_table(pixel_format: str, colorspace: int, color_range: int) -> Floats:
    """`PlaneLayout.colours` for what `to_rgb` does, fitted to a test picture.

    FFmpeg rounds each channel's term on its own, in a way that depends on the processor. A
    matrix would be off by a level over whole areas, and move the boxes.
    """
    samples, rgb = _test_picture(pixel_format, (colorspace, color_range))
    table = np.empty((3, LEVELS, 3))
    for output, values in enumerate(rgb):
        unclipped = (values > 0) & (values < LEVELS - 1)
        given, values = samples[:, unclipped], values[unclipped]
        # A straight line serves for the levels that are always clipped.
        linear = np.vstack([given, np.ones(len(values))])
        *slopes, offset = np.linalg.solve(linear @ linear.T, linear @ values)
        terms = np.outer(slopes, np.arange(LEVELS)) + offset / 3
        counts = [np.maximum(np.bincount(each, minlength=LEVELS), 1) for each in given]
        left = values - np.take_along_axis(terms, given, 1).sum(axis=0)
        for channel in [0, 1, 2] * _FITTING_ROUNDS:
            change = np.bincount(given[channel], left, LEVELS) / counts[channel]
            terms[channel] += change
            left -= change[given[channel]]
        table[..., output] = terms
    return table.astype(np.float32)


def _test_picture(pixel_format: str, tags: tuple[int, int]) -> tuple[Image, Image]:
    """[3, N] random samples, and the RGB that they become."""
    random, picture = np.random.default_rng(0), av.VideoFrame(_SIDE, _SIDE, pixel_format)
    picture.colorspace, picture.color_range = tags
    samples = []
    for plane, step, first, across, down in FORMATS[pixel_format]:
        values = random.integers(0, LEVELS, (_SIDE // down, _SIDE // across), np.uint8)
        lines_of(picture.planes[plane])[:, first::step][:, : _SIDE // across] = values
        samples.append(values.repeat(down, 0).repeat(across, 1).ravel())
    return np.array(samples), to_rgb(picture, _SIDE, _SIDE).reshape(-1, 3).T
