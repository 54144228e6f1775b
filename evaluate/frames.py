"""Frame-mAP, as UCF101-24, J-HMDB and AVA define it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.geometry import iou
from .average_precision import MeanAP, average_precision


@dataclass(frozen=True)
class TrueBoxes:
    """N annotated boxes. A person with two labels has two rows."""

    frames: NDArray[Any]  # [N] integers that tell the frames of all videos apart
    boxes_xyxy: NDArray[Any]  # [N, 4]
    labels: NDArray[Any]  # [N] indices


@dataclass(frozen=True)
class ScoredBoxes:
    """N detected boxes. A box is a detection of each label that it scores above zero."""

    frames: NDArray[Any]  # [N]
    boxes_xyxy: NDArray[Any]  # [N, 4]
    scores: NDArray[Any]  # [N, labels]


def frame_map(
    truth: TrueBoxes,
    detections: ScoredBoxes,
    labels: Sequence[str],
    iou_threshold: float = 0.5,
    pad: float = 1.0,
) -> MeanAP:
    """AP of each label over all frames.

    `pad` is added to widths and heights: 1 for pixels in UCF101-24 and J-HMDB, 0 for AVA.
    """
    by_label = {}
    for label in np.unique(truth.labels).tolist():
        true = np.flatnonzero(truth.labels == label)
        true = true[np.argsort(truth.frames[true], kind="stable")]
        scores = detections.scores[:, label]
        ranked = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]
        nearest, overlap = _nearest(
            truth.frames[true],
            truth.boxes_xyxy[true].astype(np.float64),
            detections.frames[ranked],
            detections.boxes_xyxy[ranked].astype(np.float64),
            pad,
        )
        # The first claim on a true box is the hit. Later ones get no second choice.
        claims = np.flatnonzero(overlap >= iou_threshold)
        hits = np.zeros(len(ranked), bool)
        hits[claims[np.unique(nearest[claims], return_index=True)[1]]] = True
        by_label[labels[label]] = average_precision(hits, len(true))
    return MeanAP(by_label)


def _nearest(
    true_frames: NDArray[Any],
    true_boxes: NDArray[Any],
    frames: NDArray[Any],
    boxes: NDArray[Any],
    pad: float,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each box's best true box in its frame, and their IoU. `true_frames` is sorted."""
    candidate = np.searchsorted(true_frames, frames, side="left")
    stop = np.searchsorted(true_frames, frames, side="right")
    nearest, best = np.zeros(len(frames), np.int64), np.zeros(len(frames))
    rows = np.arange(len(frames))
    while len(rows := rows[candidate[rows] < stop[rows]]):
        overlap = _touching_iou(boxes[rows], true_boxes[candidate[rows]], pad)
        better = overlap > best[rows]
        nearest[rows[better]], best[rows[better]] = candidate[rows[better]], overlap[better]
        candidate[rows] += 1
    return nearest, best


def _touching_iou(a: NDArray[Any], b: NDArray[Any], pad: float) -> NDArray[Any]:
    """Padding alone does not make two boxes overlap."""
    touch = ((a[:, :2] <= b[:, 2:]) & (b[:, :2] <= a[:, 2:])).all(axis=1)
    return np.where(touch, iou(a, b, pad), 0.0)
