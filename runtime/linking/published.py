"""The linker of YOWO's published code, for reproducing its video-mAP.

It differs from the paper: there is no overlap gate, and every path spans the whole video.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..geometry import iou, pairwise_iou
from ..results import Floats
from .viterbi import link_score

MAX_PATHS = 3
NMS_IOU = 0.3


def link_as_published(frames: Sequence[Floats]) -> list[Floats]:
    """Link one label's detections, given per frame as rows of x1, y1, x2, y2, score.

    Returns tubes of such rows, one a frame, best first.
    """
    tubes: list[Floats] = []
    for path in sorted(best_paths(frames), key=lambda path: -path[:, 4].mean()):
        if all(_path_iou(path, tube) <= NMS_IOU for tube in tubes):
            tubes.append(path)
    return tubes


def best_paths(frames: Sequence[Floats]) -> list[Floats]:
    """The best path, then the best among the remaining boxes, until a frame runs out."""
    filled = np.flatnonzero([len(rows) for rows in frames])
    if not len(filled):
        return []
    # An empty frame borrows from the nearest one with boxes, the earlier on a tie.
    nearest = filled[np.searchsorted((filled[:-1] + filled[1:]) / 2, np.arange(len(frames)))]
    boxes = [np.asarray(frames[index], np.float32) for index in nearest]
    links = [
        link_score(a[:, 4:], b[:, 4], pairwise_iou(a[:, :4], b[:, :4])) for a, b in pairwise(boxes)
    ]
    taken = [np.zeros(len(rows), np.float32) for rows in boxes]
    paths = []
    for _ in range(min(MAX_PATHS, *map(len, boxes))):
        path = _viterbi(links, taken)
        paths.append(np.stack([rows[index] for rows, index in zip(boxes, path, strict=True)]))
        for penalties, index in zip(taken, path, strict=True):
            penalties[index] = -np.inf
    return paths


def _viterbi(links: list[Floats], penalties: list[Floats]) -> list[int]:
    """Runs from the last frame back, as the published code does, so that ties fall the same way."""
    values = penalties[-1]
    pointers = []
    for link, penalty in zip(reversed(links), reversed(penalties[:-1]), strict=True):
        totals = link + values
        pointers.append(totals.argmax(axis=1))
        values = totals.max(axis=1) + penalty
    path = [int(values.argmax())]
    for pointer in reversed(pointers):
        path.append(int(pointer[path[-1]]))
    return path


def _path_iou(a: Floats, b: Floats) -> float:
    return float(iou(a[:, :4], b[:, :4], pad=1).mean()) if len(a) > 1 else 0.0
