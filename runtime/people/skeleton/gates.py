"""When the skeleton network is worth asking, and about whom."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...results import Floats, Ints
from .layouts import VISIBLE_SCORE

_MIN_VISIBLE_SHARE = 0.25
# Two people are a pair when their centres are closer than this many body lengths.
_PAIR_DISTANCE = 1.0


def worth_classifying(
    windows: Floats, lengths: Ints, min_motion: float, has_scores: bool
) -> NDArray[np.bool_]:
    """Which of the [N, L, joints, 3] windows show enough of a person, and enough movement.

    Movement is the spread over time of the second liveliest joint, in body lengths: a wave moves
    a wrist and an elbow, whereas one joint alone is more often the pose network flickering.
    """
    in_window = np.arange(windows.shape[1]) < lengths[:, None]
    seen = windows[..., 2] >= VISIBLE_SCORE if has_scores else windows.any(axis=-1)
    seen &= in_window[..., None]
    sightings = np.array(list(map(np.count_nonzero, seen)))
    visible: NDArray[np.bool_] = sightings >= _MIN_VISIBLE_SHARE * windows.shape[2] * lengths
    if not min_motion:
        return visible
    counts = seen.sum(axis=1)
    points = windows[..., :2] if has_scores else windows
    weights = (seen / np.maximum(counts, 1)[:, None]).astype(np.float32)
    mean = np.einsum("ntv,ntvc->nvc", weights, points)
    spread = np.sqrt(np.einsum("ntv,ntvc->nv", weights, np.square(points - mean[:, None])))
    known = (counts > 0)[..., None]
    extent = np.where(known, mean, -np.inf).max(axis=1) - np.where(known, mean, np.inf).min(axis=1)
    moving: NDArray[np.bool_] = np.sort(spread, axis=1)[:, -2] >= min_motion * extent.max(axis=1)
    return visible & moving


def nearest_pairs(boxes_xyxy: Floats) -> Ints:
    """[pairs, 2] indices of people who are close, and each other's nearest."""
    if len(boxes_xyxy) < 2:
        return np.empty((0, 2), np.int64)
    centres = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2
    lengths = (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).max(axis=1)
    # The smaller of the two, so that someone far behind is not paired with someone near the lens.
    scale = np.maximum(np.minimum(lengths[:, None], lengths), 1e-6)
    distance = np.linalg.norm(centres[:, None] - centres, axis=-1) / scale
    np.fill_diagonal(distance, np.inf)
    nearest, everyone = distance.argmin(axis=1), np.arange(len(centres))
    paired = (nearest[nearest] == everyone) & (distance.min(axis=1) < _PAIR_DISTANCE)
    pairs: Ints = np.stack([everyone, nearest], axis=1)[paired & (everyone < nearest)]
    return pairs
