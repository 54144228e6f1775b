"""Random changes to clips, each the same for all of its frames, and the mirroring of joints."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.geometry import area
from ...runtime.people.skeleton.layouts import COCO17_LEFT_RIGHT, JOINT_COUNTS, Layout
from ...runtime.preprocess.host import LETTERBOX_GREY
from ...runtime.results import Floats, Image

logger = logging.getLogger(__name__)

# Resampling a frame that is already small blurs it, so some clips keep the runtime's own pixels.
_UNCROPPED_SHARE = 0.25
_LEAST_IN_VIEW = 0.25
_HUE_TURNS = 0.1
_LARGEST_GAIN = 1.5
_LEFT_RIGHT: dict[Layout, tuple[tuple[int, int], ...]] = {
    "coco17": COCO17_LEFT_RIGHT,
    "openpose18": ((5, 2), (6, 3), (7, 4), (11, 8), (12, 9), (13, 10), (15, 14), (17, 16)),
    "ntu25": (*((left, left + 4) for left in (4, 5, 6, 7, 12, 13, 14, 15)), (21, 23), (22, 24)),
}
_LUMA = np.tile([0.299, 0.587, 0.114], (3, 1))
_CONTRAST = 0.4
# For frames of 224 pixels.
_BLUR_SIGMAS = np.array([0.1, 2.0]) / 224


@dataclass(frozen=True)
class Augmentation:
    flip: bool
    # How far each edge of the crop may move, in or out, as a share of the frame.
    jitter: float
    # 1 is a tenth of a turn of hue, and a factor of 1.5 in saturation and in exposure.
    colour: float

    def apply(
        self, rng: np.random.Generator, clip: Image, boxes_xyxy: Floats
    ) -> tuple[Image, Floats]:
        """Changes `clip` in place. The box of someone who is cropped out becomes empty."""
        size = np.array(clip.shape[2:0:-1])
        low, high = np.zeros(2), size.astype(np.float64)
        if rng.random() >= _UNCROPPED_SHARE:
            low, high = (low, high) + rng.uniform(-self.jitter, self.jitter, (2, 2)) * size
        if self.flip and rng.random() < 0.5:
            low[0], high[0] = high[0], low[0]
        zoom = size / (high - low)
        shift = -low * zoom
        # OpenCV counts from the centres of pixels, and boxes from their corners.
        warp = np.column_stack([np.diag(zoom), shift + (zoom - 1) / 2])
        colours = recolouring(rng, self.colour)
        for frame in clip:
            cv2.warpAffine(
                cv2.transform(frame, colours),
                warp,
                size.tolist(),
                frame,
                borderValue=(LETTERBOX_GREY,) * 3,
            )

        whole = np.sort(boxes_xyxy.reshape(-1, 2, 2) * zoom + shift, axis=1).reshape(-1, 4)
        boxes = whole.clip(0, np.tile(size, 2))
        boxes[area(boxes) < _LEAST_IN_VIEW * area(whole)] = 0
        return clip, boxes.astype(np.float32)


def recolouring(rng: np.random.Generator, strength: float) -> NDArray[np.float64]:
    """Hue turns about the grey axis, so the whole change is one matrix and needs no trip to HSV."""
    hue, saturation, exposure = rng.uniform(-strength, strength, 3)
    turn, _ = cv2.Rodrigues(np.full(3, 2 * math.pi * _HUE_TURNS * hue / math.sqrt(3)))
    colours = (1 / 3 + (turn - 1 / 3) * _LARGEST_GAIN**saturation) * _LARGEST_GAIN**exposure
    return np.asarray(colours, np.float64)


def _order(layout: Layout) -> list[int]:
    order = list(range(JOINT_COUNTS[layout]))
    for left, right in _LEFT_RIGHT[layout]:
        order[left], order[right] = right, left
    return order


# By the number of joints, which tells the layouts apart.
MIRRORED_JOINTS = {count: _order(layout) for layout, count in JOINT_COUNTS.items()}


def may_mirror(labels: Sequence[str], choice: bool | None) -> bool:
    """Unless the user has chosen, not where a mirror would turn one class into another."""
    if choice is not None:
        return choice
    sided = [label for label in labels if re.search("left|right|clockwise", label, re.IGNORECASE)]
    if sided:
        logger.info("Not mirroring the examples, because of the label %s.", sided[0])
    return not sided


@dataclass(frozen=True)
class Views:
    least_area: float
    grey_share: float
    blurred_share: float

    def __call__(self, clip: Image, rng: np.random.Generator) -> Image:
        size = np.array(clip.shape[2:0:-1])
        stretch = math.exp(rng.uniform(-1, 1) * math.log(4 / 3) / 2)
        shares = math.sqrt(rng.uniform(self.least_area, 1)) * np.array([stretch, 1 / stretch])
        width, height = crop = np.minimum(shares * size, size).astype(int)
        left, top = rng.integers(size - crop + 1)
        colours, grey_level = np.eye(3), 0.0
        if rng.random() < 0.8:
            contrast = 1 + rng.uniform(-_CONTRAST, _CONTRAST)
            colours, grey_level = recolouring(rng, 1) * contrast, 128 * (1 - contrast)
        if rng.random() < self.grey_share:
            colours = _LUMA @ colours
        sigma = rng.uniform(*_BLUR_SIGMAS) * size.max() * (rng.random() < self.blurred_share)

        view = np.empty_like(clip)
        mirrored = rng.random() < 0.5
        for frame, seen in zip(clip[:, top : top + height, left : left + width], view, strict=True):
            cv2.resize(frame, size.tolist(), seen)
            if sigma:
                cv2.GaussianBlur(seen, (0, 0), sigma, seen)
            if mirrored:
                cv2.flip(seen, 1, seen)
        rows = view.reshape(-1, *view.shape[2:])
        cv2.transform(rows, np.column_stack([colours, np.full(3, grey_level)]), rows)
        return view


# MoCo v2's, which VCLR takes over.
STRONG = Views(least_area=0.2, grey_share=0.2, blurred_share=0.5)
# A small crop could cut off whatever makes the boundary.
MILD = Views(least_area=0.8, grey_share=0.1, blurred_share=0.0)
