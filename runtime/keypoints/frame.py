"""One frame of a keypoint file, whatever its format."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...common.errors import ActedgeError
from ..bundle.settings import MAX_PEOPLE
from ..people.skeleton.layouts import JOINT_COUNTS, VISIBLE_SCORE
from ..results import Floats, Ints


@dataclass(frozen=True)
class KeypointFrame:
    """The N people of one frame, as parallel arrays."""

    index: int
    time_s: float
    size_hw: tuple[int, int]
    tracks: Ints  # [N]
    boxes_xyxy: Floats  # [N, 4]
    scores: Floats  # [N]
    keypoints: Floats  # [N, joints, 3]


def check_crowd(place: str, people: int) -> None:
    if people > MAX_PEOPLE:
        raise ActedgeError(
            f"{place} has {people} people, over the limit of {MAX_PEOPLE} a frame. "
            "Split them over several files."
        )


def is_3d(joints: int) -> bool:
    """Whether the third value of a joint is its depth, and not a score."""
    return joints == JOINT_COUNTS["ntu25"]


def boxes_around(keypoints: Floats) -> Floats:
    """[..., joints, 3] to the [..., 4] boxes of the visible joints; of all, if none is."""
    used = keypoints.any(axis=-1)
    if not is_3d(keypoints.shape[-2]):
        visible = keypoints[..., 2] >= VISIBLE_SCORE
        used = np.where(visible.any(axis=-1, keepdims=True), visible, used)
    xy = np.moveaxis(keypoints, -1, 0)[:2]
    low = np.where(used, xy, np.inf).min(axis=-1, initial=np.inf)
    high = np.where(used, xy, -np.inf).max(axis=-1, initial=-np.inf)
    boxes = np.where(used.any(axis=-1), np.concatenate([low, high]), 0)
    return np.moveaxis(boxes, 0, -1).astype(np.float32, order="C")
