"""Recolouring, moving and pasting pictures."""

from __future__ import annotations

from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.results import Floats, Image

Matrix: TypeAlias = NDArray[np.float64]
"""[2, 3]: an affine map of (x, y), with pixel edges at whole numbers."""


def recolour(
    rng: np.random.Generator, images: Image, strength: float, hue_odds: float = 0.1
) -> Image:
    """The same random change of hue, saturation, contrast and brightness to all of `images`."""
    mixing = np.eye(3)[rng.permutation(3)] if rng.random() < hue_odds else np.eye(3)
    saturation, contrast, brightness = rng.uniform(-1, 1, 3) * strength
    mixing = 1 / 3 + (mixing - 1 / 3) * (1 + saturation)
    gain = np.exp(0.45 * contrast + rng.normal(0, 0.08 * strength, 3))
    change = np.column_stack([mixing * gain[:, None], 90 * (1 - gain) + 40 * brightness])
    recoloured = cv2.transform(images.reshape(-1, images.shape[-2], 3), change)
    return np.asarray(recoloured, np.uint8).reshape(images.shape)


def cloth_colour(rng: np.random.Generator) -> NDArray[np.float64]:
    """Mostly dull and often dark, as clothes and furnishings are."""
    grey = 15 + 220 * rng.random() ** 1.6
    return np.asarray(np.clip(grey + rng.normal(0, 70 * rng.random() ** 2 + 4, 3), 0, 255))


def placement(
    source_xy: NDArray[np.floating],
    target_xy: NDArray[np.floating],
    zoom_xy: NDArray[np.floating],
    degrees: float = 0.0,
) -> Matrix:
    """Turn and then zoom about `source_xy`, and move that point to `target_xy`."""
    linear = np.diag(zoom_xy) @ cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    return np.column_stack([linear, target_xy - linear @ source_xy])


def moved(points_xy: NDArray[np.floating], matrix: Matrix) -> Floats:
    return np.asarray(points_xy @ matrix[:, :2].T + matrix[:, 2], np.float32)


def moved_boxes(boxes_xyxy: NDArray[np.floating], matrix: Matrix) -> Floats:
    corners = moved(boxes_xyxy[..., [[0, 1], [2, 1], [0, 3], [2, 3]]], matrix)
    return np.concatenate([corners.min(axis=-2), corners.max(axis=-2)], axis=-1)


def warp(image: Image, matrix: Matrix, size_hw: tuple[int, int], border: int) -> Image:
    # OpenCV puts pixel centres at whole numbers.
    centred = np.column_stack([matrix[:, :2], moved(np.full(2, 0.5), matrix) - 0.5])
    return np.asarray(cv2.warpAffine(image, centred, size_hw[::-1], borderMode=border), np.uint8)


def paste(frame: Image, rgba: Image, matrix: Matrix) -> None:
    """Blend `rgba`, moved by `matrix`, into `frame`."""
    reach = moved_boxes(np.array([-1.0, -1, rgba.shape[1] + 1, rgba.shape[0] + 1]), matrix)
    left, top, right, bottom = reach.clip(0, frame.shape[1::-1] * 2).astype(int).tolist()
    if right > left and bottom > top:
        local = matrix - [[0, 0, left], [0, 0, top]]
        patch = warp(rgba, local, (bottom - top, right - left), cv2.BORDER_CONSTANT)
        weight = patch[..., 3] * np.float32(1 / 255)
        under = frame[top:bottom, left:right]
        over = cv2.cvtColor(patch, cv2.COLOR_RGBA2RGB)
        under[:] = cv2.blendLinear(over, under, weight, 1 - weight)


def outline_box(alpha: Image) -> Floats:
    x, y, width, height = cv2.boundingRect((alpha > 127).view(np.uint8))
    return np.array([x, y, x + width, y + height], np.float32)
