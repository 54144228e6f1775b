"""Joining the pieces of an action that neither of two overlapping windows sees whole."""

from __future__ import annotations

import numpy as np

from .candidates import Candidates, tiou

# Two pieces are of one action if they agree this well where the windows overlap, and their scores
# are within this factor, so that a stray guess neither lengthens nor removes a sure one.
_AGREEMENT = 0.6
SCORE_FACTOR = 3.0
# An end within this share of a piece's length from the window's edge may be only that edge.
_MARGIN = 0.125
_MOST_COMPARED = 256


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
