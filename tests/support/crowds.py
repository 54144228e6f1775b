"""Random input for linking: each tick is rows of (track, x, a score for each label)."""

import numpy as np


def crowd(seed, length, label_count, left=0):
    """People who come, go, get missed, change their ids and change what they do."""
    rng = np.random.default_rng(seed)
    tracks, xs, levels = np.arange(4), left + rng.uniform(0, 150, 4), rng.random((4, label_count))
    present = np.ones(4, bool)
    for _ in range(length):
        present ^= rng.random(4) < 0.08
        tracks = tracks + 4 * (rng.random(4) < 0.05)
        xs = xs + rng.normal(0, 8, 4)
        levels = np.where(rng.random(levels.shape) < 0.1, rng.random(levels.shape), levels)
        scores = (levels + rng.normal(0, 0.1, levels.shape)).clip(0, 1)
        yield rng.permutation(np.c_[tracks, xs, scores][present])
