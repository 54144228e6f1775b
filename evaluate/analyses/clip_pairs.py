"""Pairs of labelled clips, half of which show the same action, as in ASLAN."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...runtime.results import Ints

# A clip's four features take 66 kB, so only so many are kept.
_MOST_CLIPS = 1024
_MOST_PAIRS = 2000


def to_pair(clips: int, seed: int = 0) -> set[int]:
    """Which of so many clips to keep the features of."""
    return set(np.random.default_rng(seed).permutation(clips)[:_MOST_CLIPS].tolist())


def draw_pairs(labels: Ints, seed: int = 0) -> tuple[Ints, NDArray[np.bool_]]:
    """[pairs, 2] places in `labels`, and whether each pair's are equal. There may be none."""
    pairs = np.transpose(np.triu_indices(len(labels), 1))
    alike = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    count = min(int(alike.sum()), int((~alike).sum()), _MOST_PAIRS // 2)
    rng = np.random.default_rng(seed)
    drawn = np.concatenate([rng.permutation(pairs[kind])[:count] for kind in (alike, ~alike)])
    return drawn, np.arange(len(drawn)) < count
