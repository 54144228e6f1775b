"""The skeleton graphs of 2s-AGCN (lshiwjx/2s-AGCN and open-mmlab/mmaction2)."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Flavour = Literal["paper", "mmaction2"]
Layout = Literal["coco17", "openpose18", "ntu25"]

SUBSETS = 3

# Each joint's parent; the root is its own.
_PARENTS: dict[Layout, tuple[int, ...]] = {
    "coco17": (0, 0, 0, 1, 2, 0, 0, 5, 6, 7, 8, 5, 6, 11, 12, 13, 14),
    "openpose18": (1, 1, 1, 2, 3, 1, 5, 6, 2, 8, 9, 5, 11, 12, 0, 0, 14, 15),
    "ntu25": (
        *(1, 20, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 20),
        *(22, 7, 24, 11),
    ),
}
# MMAction2 hangs each NTU hand tip from the hand, where the paper hangs it from the thumb.
_MMACTION2_NTU_HAND_TIPS = {21: 7, 23: 11}

JOINTS: dict[Layout, int] = {layout: len(parents) for layout, parents in _PARENTS.items()}


def adjacency(layout: Layout, flavour: Flavour) -> NDArray[np.float32]:
    """The self, inward and outward subsets, `[3, V, V]`, each non-empty column summing to 1."""
    parents = dict(enumerate(_PARENTS[layout]))
    if (layout, flavour) == ("ntu25", "mmaction2"):
        parents |= _MMACTION2_NTU_HAND_TIPS
    identity = np.eye(len(parents))
    inward = np.zeros_like(identity)
    for child, parent in parents.items():
        inward[parent, child] = child != parent
    subsets = np.stack([identity, inward, inward.T])
    return np.asarray(subsets / np.maximum(subsets.sum(axis=1, keepdims=True), 1), np.float32)
