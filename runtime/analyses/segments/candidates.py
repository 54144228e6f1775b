"""Scored intervals on the grid of steps, and reading them off the head's outputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...results import Ints

Doubles: TypeAlias = NDArray[np.float64]

_MOST_A_LEVEL = 2000
_SHORTEST_STEPS = 0.05


@dataclass(frozen=True)
class Candidates:
    # [N, 2], in double precision, since an endless source outgrows FP32.
    bounds: Doubles
    scores: Doubles
    labels: Ints

    @classmethod
    def none(cls) -> Candidates:
        return cls(np.empty((0, 2)), np.empty(0), np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: NDArray[Any]) -> Candidates:
        return Candidates(self.bounds[rows], self.scores[rows], self.labels[rows])

    def __add__(self, other: Candidates) -> Candidates:
        return Candidates(
            np.concatenate([self.bounds, other.bounds]),
            np.concatenate([self.scores, other.scores]),
            np.concatenate([self.labels, other.labels]),
        )


def tiou(first: Doubles, second: Doubles) -> Doubles:
    """Intersection over union of intervals [..., 2], which are broadcast against each other."""
    shared = np.minimum(first[..., 1], second[..., 1]) - np.maximum(first[..., 0], second[..., 0])
    either = np.maximum(first[..., 1], second[..., 1]) - np.minimum(first[..., 0], second[..., 0])
    return np.asarray(np.maximum(shared, 0) / np.maximum(either, 1e-12))


def pyramid(steps: int, levels: int) -> tuple[Ints, Ints]:
    """The step and the stride of each of the head's points, level after level."""
    places = [np.arange(0, steps, 1 << level) for level in range(levels)]
    strides = [np.full_like(each, 1 << level) for level, each in enumerate(places)]
    return np.concatenate(places), np.concatenate(strides)


def decode(
    logits: NDArray[Any], offsets: NDArray[Any], places: Ints, strides: Ints, least_score: float
) -> Candidates:
    """From [points, classes] and [points, 2], at each point's step and stride."""
    scores = 0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)
    points, labels = np.nonzero(scores > least_score)
    order = np.lexsort((-scores[points, labels], strides[points]))
    points, labels = points[order], labels[order]
    ranks = np.arange(len(points)) - np.searchsorted(strides[points], strides[points])
    bounds = places[points, None] + offsets[points] * (-1.0, 1.0) * strides[points, None]
    kept = (ranks < _MOST_A_LEVEL) & (bounds[:, 1] - bounds[:, 0] > _SHORTEST_STEPS)
    return Candidates(bounds, scores[points, labels], labels)[kept]
