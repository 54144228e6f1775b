"""Frames made small, for the preview and for evidence clips."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...results import FrameResult, Image, People
from .drawing import picture_of

_QUALITY = [cv2.IMWRITE_JPEG_QUALITY, 80]


def shrink(result: FrameResult, side: int) -> tuple[Image, People]:
    """The picture with no side over `side`, and its people in the new coordinates."""
    image: NDArray[Any] = picture_of(result)
    height, width, _ = image.shape
    if (scale := side / max(height, width)) >= 1:
        return image, result.people
    size_wh = max(round(width * scale), 1), max(round(height * scale), 1)
    # Bilinear costs a quarter of INTER_AREA. Much smaller pictures shimmer without two steps.
    if 3 * side < max(height, width):
        image = cv2.resize(image, (2 * size_wh[0], 2 * size_wh[1]))
    people = replace(
        result.people,
        boxes_xyxy=result.people.boxes_xyxy * np.float32(scale),
        keypoints=result.people.keypoints * np.array([scale, scale, 1], np.float32),
    )
    return np.asarray(cv2.resize(image, size_wh), np.uint8), people


def to_jpeg(image: Image) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), _QUALITY)[1].tobytes()


def from_jpeg(jpeg: bytes) -> Image:
    decoded: Any = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    return np.asarray(cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB), np.uint8)
