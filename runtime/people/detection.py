"""Choosing people among the detector's candidates.

Every detector graph, whatever it was made from, gives `boxes` [N, cells, 4] as xyxy fractions of
its input, `scores` [N, cells] and, if it knows actions, `actions` [N, cells, labels].
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ..bundle.manifest import DetectorStage
from ..bundle.model import Outputs
from ..preprocess.host import input_extent
from ..results import Floats, Ints


@dataclass(slots=True)
class Detections:
    boxes_xyxy: Floats
    scores: Floats
    actions: Floats
    # People beyond `max_people`, who were certain enough to be tracked.
    left_out: int = 0

    def take(self, rows: Ints) -> Detections:
        return Detections(
            self.boxes_xyxy.take(rows, 0), self.scores.take(rows), self.actions.take(rows, 0)
        )


def detector_outputs(stage: DetectorStage) -> tuple[str, ...]:
    return ("boxes", "scores", "actions") if stage.labels else ("boxes", "scores")


def select_people(
    stage: DetectorStage, outputs: Outputs, row: int, frame_hw: tuple[int, int]
) -> Detections:
    """The people in one row of a batch, best first, in pixels and inside the frame."""
    scores = outputs["scores"][row]
    cells = (scores > min(stage.keep_threshold, stage.threshold)).nonzero()[0]
    extent = input_extent(frame_hw, stage.size_hw, stage.resize)
    candidates = outputs["boxes"][row].take(cells, 0) * extent
    kept = suppress_overlaps(candidates, scores.take(cells), stage.nms_iou)
    height, width = frame_hw
    boxes: list[tuple[float, ...]] = []
    chosen, left_out = [], 0
    for cell, box in zip(cells.take(kept).tolist(), candidates.take(kept, 0).tolist(), strict=True):
        left, top, right, bottom = box
        box = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        if box[0] < box[2] and box[1] < box[3]:
            if len(boxes) == stage.max_people:
                left_out += bool(scores[cell] >= stage.threshold)
                continue
            boxes.append(box)
            chosen.append(cell)
    cells = np.array(chosen, np.int64)
    actions = (
        outputs["actions"][row].take(cells, 0) if stage.labels else np.empty((len(cells), 0), "f")
    )
    boxes_xyxy = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(boxes_xyxy, scores.take(cells), actions, left_out)


def suppress_overlaps(boxes_xyxy: Floats, scores: Floats, max_iou: float) -> Ints:
    """Greedy non-maximum suppression. Returns the survivors' indices, best first."""
    xywh = boxes_xyxy.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    kept = cv2.dnn.NMSBoxes(xywh, scores, 0.0, max_iou)  # type: ignore[arg-type]
    return np.asarray(kept, np.int64)
