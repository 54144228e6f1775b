"""Scored intervals: reading them off the head's outputs, joining them and suppressing them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...results import Ints
from .settings import Suppression

Doubles: TypeAlias = NDArray[np.float64]

_MOST_A_LEVEL = 2000
_SHORTEST_STEPS = 0.05

# Two pieces are of one action if they agree this well where the windows overlap, and their scores
# are within this factor, so that a stray guess neither lengthens nor removes a sure one.
_AGREEMENT = 0.6
SCORE_FACTOR = 3.0
# An end within this share of a piece's length from the window's edge may be only that edge.
_MARGIN = 0.125
_MOST_COMPARED = 256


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


def join(
    earlier: Candidates, later: Candidates, overlap: tuple[float, float], longest: float
) -> tuple[Candidates, Candidates]:
    """Both windows' candidates, once the later pieces have taken over from the earlier ones.

    The windows share the steps `overlap`. A piece longer than `longest` is not continued.
    """
    old, new = (np.argsort(-each.scores)[:_MOST_COMPARED] for each in (earlier, later))
    old = old[np.ptp(earlier.bounds[old], axis=1) <= longest]
    if not len(old) or not len(new):
        return earlier, later
    before, after = earlier[old], later[new]
    ratios = before.scores[:, None] / after.scores
    linked = (
        (before.labels[:, None] == after.labels)
        & (np.maximum(ratios, 1 / ratios) <= SCORE_FACTOR)
        & (tiou(before.bounds.clip(*overlap)[:, None], after.bounds.clip(*overlap)) >= _AGREEMENT)
    )
    # The earlier window is twice the overlap, and a piece may have begun long before it.
    seen = np.minimum(np.ptp(before.bounds, axis=1), 2 * (overlap[1] - overlap[0]))
    cut_end = before.bounds[:, 1] >= overlap[1] - _MARGIN * seen
    cut_start = after.bounds[:, 0] <= overlap[0] + _MARGIN * np.ptp(after.bounds, axis=1)

    continues = cut_start & linked.any(0)
    origins = linked.argmax(0)[continues]
    bounds, scores = later.bounds.copy(), later.scores.copy()
    bounds[new[continues], 0] = before.bounds[origins, 0]
    scores[new[continues]] = (after.scores[continues] + before.scores[origins]) / 2
    stays = np.ones(len(earlier), bool)
    stays[old[cut_end & linked.any(1)]] = False
    return earlier[stays], Candidates(bounds, scores, later.labels)


def soft_nms(
    found: Candidates, nms: Suppression, least_score: float, horizon: float = math.inf
) -> tuple[Candidates, Candidates]:
    """The segments, best first, and the candidates that end after `horizon` and so must wait.

    Those that wait are already lowered by the segments that outrank them. Suppressing them later
    gives what suppressing them now would, but for the effect of any newcomers.
    """
    waits = found.bounds[:, 1] > horizon
    scores, waiting_scores = found.scores.copy(), found.scores.copy()
    rows, row_scores, row_bounds = [], [], []
    for _ in range(min(nms.limit, len(found))):
        best = int(scores.argmax())
        if (score := scores[best]) < least_score:
            break
        scores[best] = 0
        rivals = np.flatnonzero(
            found.labels == found.labels[best] if nms.by_class else found.scores
        )
        overlaps = tiou(found.bounds[best], found.bounds[rivals])
        decay = np.exp(-(overlaps**2) / nms.sigma)
        scores[rivals] *= decay
        if waits[best]:
            continue
        waiting_scores[rivals] *= np.where(scores[rivals] > 0, decay, 1)
        bounds = found.bounds[best]
        if nms.voting:
            votes = found.scores[rivals] * overlaps * (overlaps >= nms.voting)
            bounds = votes @ found.bounds[rivals] / votes.sum()
        rows.append(best)
        row_scores.append(score)
        row_bounds.append(bounds)
    segments = Candidates(np.reshape(row_bounds, (-1, 2)), np.array(row_scores), found.labels[rows])
    return segments, replace(found, scores=waiting_scores)[waits]
