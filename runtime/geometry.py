"""Box arithmetic shared by decoding, tracking, linking and the metrics."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def iou(a: NDArray[Any], b: NDArray[Any], pad: float = 0.0) -> NDArray[Any]:
    """Intersection over union of xyxy boxes, broadcast over all axes but the last.

    `pad` is added to every width and height; the UCF101-24 and J-HMDB protocols use 1.
    """
    extent = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    extent = np.maximum(extent + pad, 0)
    shared = extent[..., 0] * extent[..., 1]
    union = area(a, pad) + area(b, pad) - shared
    result: NDArray[Any] = shared / np.maximum(union, 1e-12)
    return result


def pairwise_iou(a: NDArray[Any], b: NDArray[Any], pad: float = 0.0) -> NDArray[Any]:
    """The [len(a), len(b)] table of IoU."""
    return iou(a[:, None], b[None], pad)


def area(boxes: NDArray[Any], pad: float = 0.0) -> NDArray[Any]:
    result: NDArray[Any] = (boxes[..., 2] - boxes[..., 0] + pad) * (
        boxes[..., 3] - boxes[..., 1] + pad
    )
    return result
