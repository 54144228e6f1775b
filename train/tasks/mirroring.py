"""Which joint each joint becomes in a mirror."""

from __future__ import annotations

from ...runtime.people.skeleton.layouts import COCO17_LEFT_RIGHT, JOINT_COUNTS, Layout

_LEFT_RIGHT: dict[Layout, tuple[tuple[int, int], ...]] = {
    "coco17": COCO17_LEFT_RIGHT,
    "openpose18": ((5, 2), (6, 3), (7, 4), (11, 8), (12, 9), (13, 10), (15, 14), (17, 16)),
    "ntu25": (*((left, left + 4) for left in (4, 5, 6, 7, 12, 13, 14, 15)), (21, 23), (22, 24)),
}


def _order(layout: Layout) -> list[int]:
    order = list(range(JOINT_COUNTS[layout]))
    for left, right in _LEFT_RIGHT[layout]:
        order[left], order[right] = right, left
    return order


# By the number of joints, which tells the layouts apart.
MIRRORED_JOINTS = {count: _order(layout) for layout, count in JOINT_COUNTS.items()}
