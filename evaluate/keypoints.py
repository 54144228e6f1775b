"""Keypoint similarity (OKS) and the share of correct keypoints (PCK)."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

# How far COCO's annotators disagree on each joint, relative to the person's size.
COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1e3
# OKS needs a person's segmented area. MMPose and xtcocotools take it as this share of the box.
PERSON_SHARE_OF_BOX = 0.53


def oks(
    keypoints: NDArray[Any],
    truth: NDArray[Any],
    areas: NDArray[Any] | float,
    visible: NDArray[np.bool_] | None = None,
    sigmas: NDArray[Any] | float = COCO_SIGMAS,
) -> NDArray[np.float64]:
    """COCO's object keypoint similarity of each person; NaN for one with no visible joint.

    Args:
        keypoints: [..., joints, 2 or 3], broadcast against `truth`.
        truth: [..., joints, 2 or 3].
        areas: [...], each true person's area in square pixels.
        visible: [..., joints], the joints that count. By default, those whose third value in
            `truth` is above zero, or all if it has none.
        sigmas: One spread a joint, or one for all.
    """
    spread = 8 * np.square(sigmas) * (np.asarray(areas, np.float64)[..., None] + np.spacing(1))
    similarity = np.exp(-np.square(_distances(keypoints, truth)) / spread)
    visible = _labelled(truth) if visible is None else visible
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(visible, similarity, 0).sum(-1) / visible.sum(-1))


def pck(
    keypoints: NDArray[Any], truth: NDArray[Any], sizes: NDArray[Any], threshold: float
) -> float:
    """The share of labelled joints found within `threshold` times their person's size."""
    close = _distances(keypoints, truth) <= threshold * sizes[..., None]
    return float(close[_labelled(truth)].mean())


def _distances(keypoints: NDArray[Any], truth: NDArray[Any]) -> Any:
    return np.linalg.norm(keypoints[..., :2].astype(np.float64) - truth[..., :2], axis=-1)


def _labelled(truth: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((truth[..., 2:] > 0).all(axis=-1))
