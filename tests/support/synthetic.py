"""The seeded weights and inputs that the golden outputs were computed with."""

import numpy as np
import torch

from benchmarks.weights import fill_weights

__all__ = ["fill_weights", "relative_error", "uniform"]


def uniform(shape, seed=0):
    return torch.from_numpy(np.random.RandomState(seed).uniform(0, 1, shape).astype(np.float32))


def relative_error(actual, expected):
    """Largest difference over largest expected magnitude."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
