"""Each way of resizing as a matrix, for the graph that resizes on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .imaging import Resize
from .results import Floats

_CUBIC_A = -0.5  # Pillow's choice; OpenCV's bicubic uses -0.75.


def resize_matrix(source: int, filled: int, size: int, method: Resize) -> Floats:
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
