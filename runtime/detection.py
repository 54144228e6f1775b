"""Choosing people among the detector's candidates.

Every detector graph, whatever it was made from, gives `boxes` [N, cells, 4] as xyxy fractions of
its input, `scores` [N, cells] and, if it knows actions, `actions` [N, cells, labels].
"""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from .imaging import input_extent
from .manifest import DetectorStage
from .model import Outputs
from .results import Floats, Ints
from .settings import MAX_PEOPLE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Detections:
    boxes_xyxy: Floats
    scores: Floats
    actions: Floats

    def take(self, rows: Ints) -> Detections:
        return Detections(self.boxes_xyxy[rows], self.scores[rows], self.actions[rows])


def detector_outputs(stage: DetectorStage) -> tuple[str, ...]:
    return ("boxes", "scores", "actions") if stage.labels else ("boxes", "scores")


def select_people(
    stage: DetectorStage, outputs: Outputs, row: int, frame_hw: tuple[int, int]
) -> Detections:
    """The people in one row of a batch, best first, in pixels and inside the frame."""
    scores = outputs["scores"][row]
    cells = np.flatnonzero(scores > min(stage.keep_threshold, stage.threshold))
    boxes = outputs["boxes"][row, cells] * input_extent(frame_hw, stage.size_hw, stage.resize)
    kept = suppress_overlaps(boxes, scores[cells], stage.nms_iou)
    boxes = np.clip(boxes[kept], 0, np.array(frame_hw[::-1] * 2, np.float32))
    visible = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
    if len(visible) > stage.max_people:
        if scores[cells[kept[visible[stage.max_people]]]] >= stage.threshold:
            _warn_of_crowd(stage.max_people)
        visible = visible[: stage.max_people]
    cells = cells[kept[visible]]
    actions = outputs["actions"][row, cells] if stage.labels else np.empty((len(cells), 0), "f")
    return Detections(boxes[visible], scores[cells], actions)


@cache  # Once is enough: a crowd stays for many frames.
def _warn_of_crowd(max_people: int) -> None:
    log.warning(
        "A frame has more than %d people, so only the most certain are followed. "
        "detector.max_people can be up to %d.",
        max_people,
        MAX_PEOPLE,
    )


def suppress_overlaps(boxes_xyxy: Floats, scores: Floats, max_iou: float) -> Ints:
    """Greedy non-maximum suppression. Returns the survivors' indices, best first."""
    xywh = boxes_xyxy.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    kept = cv2.dnn.NMSBoxes(xywh, scores, 0.0, max_iou)  # type: ignore[arg-type]
    return np.asarray(kept, np.int64)
