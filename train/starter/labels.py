"""The six actions, and what else is known of a person in a shot."""

from __future__ import annotations

import numpy as np

from ...scenes import LABELS
from ..tasks.losses import NO_LABEL

STAND, SIT = LABELS.index("stand"), LABELS.index("sit")

FALL = LABELS.index("fall")
"""Going down, or only just landed."""

FALLEN = len(LABELS)
"""Lying in a generated scene, where nobody lies down for any other reason."""

LYING = len(LABELS) + 1
"""Lying or getting up anywhere else. By itself it is no fall: most people who lie are resting."""

UP = len(LABELS) + 2
"""Not falling, and otherwise unknown."""

_ONE_HOT = np.eye(len(LABELS), dtype=np.float32)
ACTIONS = np.vstack(
    [
        _ONE_HOT,
        _ONE_HOT[FALL],
        np.zeros_like(_ONE_HOT[0]),
        (1 - _ONE_HOT[FALL]) * NO_LABEL,
        np.full_like(_ONE_HOT[0], NO_LABEL),
    ]
)
"""The detector's targets for each label. NO_LABEL indexes the last row."""
