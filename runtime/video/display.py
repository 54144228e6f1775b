"""From a decoded picture to the RGB image that a player shows."""

from __future__ import annotations

import threading
from fractions import Fraction

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from ..results import Image

# Setting up a reformatter costs more than using it, and one cannot be shared between threads.
_per_thread = threading.local()
_UNTAGGED = (2, 0)  # AVCOL_SPC_UNSPECIFIED, AVCOL_RANGE_UNSPECIFIED
# From (left to right, top to bottom) to the argument of cv2.flip.
_FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}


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
        self._transposed = abs(b) > abs(a)
        mirrored_x, mirrored_y = (c < 0, b < 0) if self._transposed else (a < 0, d < 0)
        self._flip_code = _FLIP_CODES.get((mirrored_x, mirrored_y))
        self.size_hw = (
            (self._width, self._height) if self._transposed else (self._height, self._width)
        )

    def show(self, picture: av.VideoFrame) -> Image:
        if not hasattr(_per_thread, "reformatter"):
            _per_thread.reformatter = VideoReformatter()
        # Pictures from a Jetson's decoder, or from NVDEC under PyAV 17, arrive without their tags.
        if (picture.colorspace, picture.color_range) == _UNTAGGED:
            picture.colorspace, picture.color_range = self._colour_tags
        rgb = _per_thread.reformatter.reformat(picture, self._width, self._height, "rgb24")
        image = rgb.to_ndarray()
        if self._transposed:
            image = cv2.transpose(image)
        if self._flip_code is not None:
            image = cv2.flip(image, self._flip_code)
        return np.ascontiguousarray(image)
