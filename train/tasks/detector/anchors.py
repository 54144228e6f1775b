"""The original YOWO's box priors. Sizes are [N, 2] widths and heights, in any one unit."""

from __future__ import annotations

import numpy as np

from ....runtime.geometry import pairwise_iou
from ....runtime.results import Floats

_MAX_BOXES = 20_000
_STARTS = 8
_ROUNDS = 50


def fit_anchors(sizes: Floats, count: int) -> Floats:
    """k-means with 1 - IoU as the distance (Redmon and Farhadi, 2017), smallest anchor first."""
    rng = np.random.default_rng(0)
    sizes = rng.permutation(sizes)[:_MAX_BOXES]
    tries = (_refined(_spread(rng, sizes, count), sizes) for _ in range(_STARTS))
    anchors = max(tries, key=lambda anchors: mean_best_iou(anchors, sizes))
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")]


def mean_best_iou(anchors: Floats, sizes: Floats) -> float:
    """How well the anchors fit: the mean IoU of each box with the anchor most like it."""
    return float(_ious(sizes, anchors).max(axis=1).mean())


def _spread(rng: np.random.Generator, sizes: Floats, count: int) -> Floats:
    """The start of k-means++: each next anchor is likely to be far from those before it."""
    anchors = sizes[rng.integers(len(sizes), size=1)]
    while len(anchors) < count:
        odds = (1 - _ious(sizes, anchors).max(axis=1).astype(np.float64)) ** 2 + 1e-12
        anchors = np.vstack([anchors, sizes[rng.choice(len(sizes), p=odds / odds.sum())]])
    return anchors


def _refined(anchors: Floats, sizes: Floats) -> Floats:
    for _ in range(_ROUNDS):
        nearest, before = _ious(sizes, anchors).argmax(axis=1), anchors.copy()
        for index in np.unique(nearest):
            anchors[index] = sizes[nearest == index].mean(axis=0)
        if np.allclose(anchors, before, rtol=1e-3):
            break
    return anchors


def _ious(sizes: Floats, anchors: Floats) -> Floats:
    return pairwise_iou(np.pad(sizes, ((0, 0), (2, 0))), np.pad(anchors, ((0, 0), (2, 0))))
