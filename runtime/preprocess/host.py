"""Resizing and cropping on the host, exactly as each network saw them in training."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, TypeAlias

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ..results import Floats, Image, Ints

# "bicubic" and "nearest" are Pillow's (the former antialiased), "bilinear" is OpenCV's, and
# "letterbox" is YOLOX's: bilinear, keeping the aspect, top left on grey.
ResizeMethod: TypeAlias = Literal["bicubic", "nearest", "bilinear", "letterbox"]

LETTERBOX_GREY = 114
# The least reduction that is left to the bicubic filter.
_FILTERED_SCALE = 4
# The most pixels that a bundle's bicubic filter reads for each that it gives, along either axis.
BICUBIC_DENSITY = 6
_PILLOW_FILTERS = {"bicubic": PIL.Image.Resampling.BICUBIC, "nearest": PIL.Image.Resampling.NEAREST}


def resize_frame(image: Image, size_hw: tuple[int, int], method: ResizeMethod) -> Image:
    height, width = filled_size(image.shape[:2], size_hw, method)
    if method == "bicubic":
        image = _halved_while_huge(image, size_hw)
    if method in _PILLOW_FILTERS:
        # Across first. Left to choose, Pillow 13 filters some frames down first, and so clips
        # other values than its earlier versions and the GPU do.
        chosen = _PILLOW_FILTERS[method]
        narrowed = PIL.Image.fromarray(image).resize((width, len(image)), chosen)
        return np.asarray(narrowed.resize((width, height), chosen))
    canvas = np.full((*size_hw, 3), LETTERBOX_GREY, np.uint8)
    canvas[:height, :width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return canvas


def thinned(image: Image, size_hw: tuple[int, int]) -> Image:
    """The rows and columns of a large frame that the bicubic filter reads."""
    if (
        len(image) <= BICUBIC_DENSITY * size_hw[0]
        and image.shape[1] <= BICUBIC_DENSITY * size_hw[1]
    ):
        return image
    positions = _thinning_map(image.shape[:2], size_hw)
    return np.asarray(cv2.remap(image, positions, np.empty(0), cv2.INTER_NEAREST))


@lru_cache(maxsize=16)
def _thinning_map(frame_hw: tuple[int, int], size_hw: tuple[int, int]) -> NDArray[np.int16]:
    rows, columns = map(thinned_axis, frame_hw, size_hw)
    return np.dstack(np.meshgrid(columns, rows)).astype(np.int16)


def thinned_axis(source: int, size: int) -> Ints:
    count = min(source, BICUBIC_DENSITY * size)
    step, indices = source / count, np.arange(count)
    # Ties go each way in turn, or a step of 2 would move the picture by half a pixel, and miss
    # every other stripe.
    positions: Floats = (indices + 0.5) * step + min(0.01, (step - 1) / 2) * (-1) ** indices
    return positions.astype(np.int64)


def _halved_while_huge(image: Image, size_hw: tuple[int, int]) -> Image:
    """Averaging 2x2 blocks is several times faster than the filter, and is lost in its width."""
    while all(
        side % 2 == 0 and side >= 2 * _FILTERED_SCALE * wanted
        for side, wanted in zip(image.shape, size_hw, strict=False)
    ):
        image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return image


def filled_size(
    frame_hw: tuple[int, ...], size_hw: tuple[int, int], method: ResizeMethod
) -> tuple[int, int]:
    """The part of the network's input that the frame covers."""
    if method != "letterbox":
        return size_hw
    scale = min(size_hw[0] / frame_hw[0], size_hw[1] / frame_hw[1])
    return max(1, int(frame_hw[0] * scale)), max(1, int(frame_hw[1] * scale))


def input_extent(
    frame_hw: tuple[int, int], size_hw: tuple[int, int], method: ResizeMethod
) -> Floats:
    """Multiplies an xyxy box in fractions of the network's input into pixels of the frame."""
    height, width = float(frame_hw[0]), float(frame_hw[1])
    if method == "letterbox":
        scale = min(size_hw[0] / height, size_hw[1] / width)
        height, width = size_hw[0] / scale, size_hw[1] / scale
    return np.array([width, height, width, height], np.float32)


def crop_regions(boxes_xyxy: Floats, size_hw: tuple[int, int], padding: float) -> Floats:
    """Pad each box and grow it to the crop's aspect. Rows are left, top, width, height."""
    aspect, regions = size_hw[1] / size_hw[0], []
    for left, top, right, bottom in boxes_xyxy.tolist():
        width, height = max(right - left, 1) * padding, max(bottom - top, 1) * padding
        width, height = max(width, height * aspect), max(height, width / aspect)
        regions.append(((left + right - width) / 2, (top + bottom - height) / 2, width, height))
    return np.array(regions, np.float32).reshape(-1, 4)


def crop_people(image: Image, regions: Floats, size_hw: tuple[int, int]) -> Image:
    """Sample each region bilinearly into [N, height, width, 3], black outside the frame."""
    height, width = size_hw
    to_frame = np.zeros((len(regions), 2, 3))
    to_frame[:, [0, 1], [0, 1]] = regions[:, 2:] / (width, height)
    to_frame[:, :, 2] = regions[:, :2]
    crops = np.empty((len(regions), height, width, 3), np.uint8)
    for matrix, crop in zip(to_frame, crops, strict=True):
        cv2.warpAffine(
            image, matrix, (width, height), crop, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        )
    return crops
