"""Gaussian Soft-NMS (Bodla et al., 2017), on candidates that keep arriving."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from .candidates import Candidates, tiou
from .settings import Suppression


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
