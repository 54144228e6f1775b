"""Random views of a clip, each the same for all of its frames."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ....runtime.results import Image
from ..augmentation import recolouring

_LUMA = np.tile([0.299, 0.587, 0.114], (3, 1))
_CONTRAST = 0.4
# For frames of 224 pixels.
_BLUR_SIGMAS = np.array([0.1, 2.0]) / 224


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
