"""Each way of resizing as a few taps and weights, for the graph that resizes on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..results import Floats
from .host import BICUBIC_DENSITY, ResizeMethod, filled_size, thinned_axis

# This many neighbouring outputs share a window of taps, and so make one small matrix product.
BLOCK = 32

_CUBIC_A = -0.5  # Pillow's choice; OpenCV's bicubic uses -0.75.
_CUBIC_WIDTH = 4
_PILLOW_UNIT = 1 << 22  # It filters in fixed point, and that decides the sums that end in a half.


def window_size(method: ResizeMethod) -> int:
    if method == "bicubic":
        return BICUBIC_DENSITY * (BLOCK + _CUBIC_WIDTH)
    return BLOCK if method == "nearest" else 2 * BLOCK


def block_count(size: int) -> int:
    return -(-size // BLOCK)


def resize_filter(
    frame_hw: tuple[int, int], size_hw: tuple[int, int], method: ResizeMethod
) -> Floats:
    """[blocks, 1 + BLOCK, window]: each block's taps, then its weights. Rows come first."""
    filled_hw = filled_size(frame_hw, size_hw, method)
    blocks = []
    for source, filled, size in zip(frame_hw, filled_hw, size_hw, strict=True):
        pixels = thinned_axis(source, size) if method == "bicubic" else np.arange(source)
        matrix = _resize_matrix(len(pixels), filled, block_count(size) * BLOCK, method)
        for weights in matrix.reshape(-1, BLOCK, len(pixels)):
            block = np.vstack([pixels, weights])[:, weights.any(axis=0)]
            blocks.append(np.pad(block, ((0, 0), (0, window_size(method) - block.shape[1]))))
    return np.array(blocks, np.float32)


def _resize_matrix(source: int, filled: int, size: int, method: ResizeMethod) -> Floats:
    """The [size, source] weights that turn `source` pixels into `filled`.

    Rows past `filled` are the letterbox's margin, and have no weight.
    """
    scale = source / filled
    centres = (np.arange(filled)[:, None] + 0.5) * scale
    if method == "nearest":
        # Pillow walks along the row by repeated addition, which decides exact ties.
        indices = np.floor(np.cumsum(np.r_[scale / 2, np.full(filled - 1, scale)]))[:, None]
        weights = np.ones_like(indices)
    elif method == "bicubic":
        stretch = max(scale, 1.0)
        indices = np.floor(centres - 2 * stretch + 0.5) + np.arange(int(np.ceil(4 * stretch)) + 1)
        weights = _cubic((indices + 0.5 - centres) / stretch) * (indices >= 0) * (indices < source)
        weights /= weights.sum(axis=1, keepdims=True)
        weights = np.round(weights * _PILLOW_UNIT) / _PILLOW_UNIT
    else:
        indices = np.floor(centres - 0.5) + np.arange(2)
        weights = 1 - np.abs(indices + 0.5 - centres)
    matrix = np.zeros((size, source), np.float32)
    columns = np.clip(indices, 0, source - 1).astype(np.int64)
    np.add.at(matrix, (np.arange(filled)[:, None], columns), weights)
    return matrix


def _cubic(distance: NDArray[Any]) -> NDArray[Any]:
    x = np.abs(distance)
    near = ((_CUBIC_A + 2) * x - (_CUBIC_A + 3)) * x * x + 1
    far = (((x - 5) * x + 8) * x - 4) * _CUBIC_A
    return np.where(x < 1, near, np.where(x < 2, far, 0))
