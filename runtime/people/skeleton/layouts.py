"""Joint orders of the skeleton formats. Left and right are the person's own sides."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from ...results import Floats

Layout: TypeAlias = Literal["coco17", "openpose18", "ntu25"]

COCO17_JOINTS = (
    "nose",
    "left_eye",
    "right_eye",
    "left_ear",
    "right_ear",
    "left_shoulder",
    "right_shoulder",
    "left_elbow",
    "right_elbow",
    "left_wrist",
    "right_wrist",
    "left_hip",
    "right_hip",
    "left_knee",
    "right_knee",
    "left_ankle",
    "right_ankle",
)
COCO17_LEFT_RIGHT = tuple((left, left + 1) for left in range(1, 17, 2))
COCO17_EDGES = (
    *((0, 1), (0, 2), (1, 3), (2, 4)),
    *((5, 6), (5, 11), (6, 12), (11, 12)),
    *((5, 7), (7, 9), (6, 8), (8, 10)),
    *((11, 13), (13, 15), (12, 14), (14, 16)),
)

# The joint that each bone is measured from, which is not always its parent in the network's graph.
BONE_ORIGINS: dict[Layout, tuple[int, ...]] = {
    "coco17": (0, 0, 0, 1, 2, 0, 0, 5, 6, 7, 8, 0, 0, 11, 12, 13, 14),
    "openpose18": (0, 0, 1, 2, 3, 1, 5, 6, 2, 8, 9, 5, 11, 12, 0, 0, 14, 15),
    "ntu25": (
        *(1, 20, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0),
        *(12, 13, 14, 0, 16, 17, 18, 20, 22, 7, 24, 11),
    ),
}
JOINT_COUNTS: dict[Layout, int] = {name: len(joints) for name, joints in BONE_ORIGINS.items()}

# A joint with a lower score is a guess at something hidden or out of frame.
VISIBLE_SCORE = 0.3

_OPENPOSE18_FROM_COCO17 = (0, 5, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3)


def openpose18_from_coco17(keypoints: Floats) -> Floats:
    """[..., 17, 3] to [..., 18, 3]. The neck is the shoulders' midpoint, with their lower score."""
    converted = np.take(keypoints, _OPENPOSE18_FROM_COCO17, axis=-2)
    left, right = keypoints[..., 5, :], keypoints[..., 6, :]
    converted[..., 1, :2] = (left[..., :2] + right[..., :2]) / 2
    converted[..., 1, 2] = np.minimum(left[..., 2], right[..., 2])
    return converted
