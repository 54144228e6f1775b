"""Colours and sub-pixel coordinates, as OpenCV's drawing functions take them."""

from __future__ import annotations

import colorsys

import numpy as np
from numpy.typing import NDArray

from .body import Floats

Image = NDArray[np.uint8]

SUBPIXEL_BITS = 4


def fixed_point(xy: Floats) -> NDArray[np.int32]:
    """Our origin is the corner of the first pixel; OpenCV's is its centre."""
    return np.asarray(np.rint((xy - 0.5) * (1 << SUBPIXEL_BITS)), np.int32)


def random_colour(rng: np.random.Generator, saturation: float = 0.9, value: float = 0.12) -> Floats:
    """RGB in 0..255, at most this saturated and at least this bright."""
    hue, vivid, bright = rng.random(3).tolist()
    rgb = colorsys.hsv_to_rgb(hue, saturation * vivid, value + (1 - value) * bright)
    return np.asarray(np.multiply(rgb, 255), np.float64)
