"""Chooses the magnitude at which a tensor saturates in INT8."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from ..graph import Array
from ..statistics import BIN_EDGES

Method: TypeAlias = Literal["minmax", "percentile", "entropy", "mse"]

LEVELS = 127
_PERCENTILE = 99.99
_BINS_PER_LEVEL = 16


def choose_range(histogram: Array, peak: float, method: Method) -> float:
    choosers = {
        "minmax": lambda _, peak: peak,
        "percentile": _percentile,
        "entropy": _entropy,
        "mse": _mse,
    }
    if method not in choosers:
        raise ValueError(f"Unknown range method {method!r}. Use one of: {', '.join(choosers)}.")
    return min(choosers[method](histogram, peak), peak) if histogram.any() else peak


def _percentile(histogram: Array, peak: float) -> float:
    below = np.cumsum(histogram)
    return float(BIN_EDGES[1 + np.searchsorted(below, below[-1] * _PERCENTILE / 100)])


def _mse(histogram: Array, peak: float) -> float:
    """The range with the least squared error, from rounding and saturation together."""
    used = np.flatnonzero(histogram)
    # The histogram is of a subsample, which may have missed the peak.
    sizes = np.append(BIN_EDGES[used + 1], peak).astype(np.float64)
    counts = np.append(histogram[used], 1)
    limits = peak * np.geomspace(1 / 64, 1, 97)[:, None]
    rounding = np.minimum(sizes**2, (limits / LEVELS) ** 2 / 12)
    errors = (rounding + np.maximum(sizes - limits, 0) ** 2) @ counts
    return float(limits[errors.argmin(), 0])


def _entropy(histogram: Array, peak: float) -> float:
    """The range with the least KL divergence (Migacz, "8-bit Inference with TensorRT", 2017)."""
    below = np.append(0, np.cumsum(histogram))
    # Saturating everything into one level has no divergence either, so the bulk must stay inside.
    lowest = min(float(BIN_EDGES[np.searchsorted(below, 0.99 * below[-1])]), peak)

    def divergence(limit: float) -> float:
        edges = np.linspace(0, limit, LEVELS * _BINS_PER_LEVEL + 1)
        inside = np.diff(np.interp(edges, BIN_EDGES, below)).reshape(LEVELS, _BINS_PER_LEVEL)
        saturated = inside.copy()
        saturated[-1, -1] += max(below[-1] - inside.sum(), 0)
        used = saturated > 0
        spread = inside.sum(1, keepdims=True) / np.maximum(used.sum(1, keepdims=True), 1)
        p = saturated[used] / saturated.sum()
        q = np.maximum(np.broadcast_to(spread, used.shape)[used], 1e-4)
        return float(p @ np.log(p * q.sum() / q))

    return min(map(float, np.geomspace(lowest, peak, 48)), key=divergence)
