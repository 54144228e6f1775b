"""YOWO and YOWOv2 as the training loop sees them."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ....evaluate.frames import ScoredBoxes, TrueBoxes, frame_map
from ....export.recipe.schema import DetectorRecipe
from ....export.stages.detector import detector_ends
from ....models.yowo import Yowo
from ....models.yowov2 import YowoV2
from ....runtime.bundle.manifest import DetectorStage
from ....runtime.geometry import pairwise_iou
from ....runtime.people.detection import select_people
from ....runtime.results import Ints
from ...data.classes import class_scores
from ...task import Batch, Scores
from .depthwise import PlanarDepthwise
from .examples import DetectorExamples
from .losses import NO_LABEL, YowoLoss, detection_loss, grid_cells

_MOST_VALIDATION_CLIPS = 2000
_LEAST_CLIPS_OF_A_CLASS = 10
_VALIDATION_BATCH = 8
# As in both papers' evaluation: average precision needs the doubtful boxes too.
_LEAST_SCORE = 0.005
_MATCH_IOU = 0.5


class DetectorTask:
    """`recipe` describes `network` as it will be exported, with its labels as a list."""

    def __init__(
        self,
        network: Yowo | YowoV2,
        recipe: DetectorRecipe,
        examples: DetectorExamples,
        held_out: DetectorExamples,
    ) -> None:
        assert isinstance(recipe.labels, list)
        self.network, self.examples, self._held_out = network, examples, held_out
        ends = detector_ends(recipe, network)
        self._normalise, self._head = ends.normalise, ends.head
        self._stage = DetectorStage(
            size_hw=examples.size_hw,
            labels=recipe.labels,
            threshold=1,  # Nothing is tracked, so a half-trained network is no crowd to warn of.
            keep_threshold=_LEAST_SCORE,
            nms_iou=recipe.nms_iou,
            max_people=recipe.max_people,
        )
        if isinstance(network, YowoV2):
            self._cells = grid_cells(examples.size_hw, network.strides)
        else:
            assert recipe.anchors
            exclusive = recipe.exclusive_labels if recipe.multi_label else len(recipe.labels)
            self._yowo_loss = YowoLoss(recipe.anchors, exclusive, examples.label_shares())

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        raw, boxes, actions = self._run(batch["clips"]), batch["boxes"], batch["actions"]
        with torch.autocast(raw.device.type, enabled=False):
            if isinstance(self.network, YowoV2):
                return detection_loss(raw, self._cells.to(raw.device), boxes, actions)
            terms = self._yowo_loss.to(raw.device)(raw, boxes, actions)
        return {name: term / len(raw) for name, term in terms.items()}

    def validate(self) -> Scores:
        """Frame-mAP at IoU 0.5 of the people that the runtime would choose."""
        clips = self._held_out
        labels, chosen = self._stage.labels, _spread(np.arange(len(clips)), _MOST_VALIDATION_CLIPS)
        for own in map(clips.clips_with, range(len(labels))):
            if np.isin(own, chosen).sum() < _LEAST_CLIPS_OF_A_CLASS:
                chosen = np.union1d(chosen, _spread(own, _LEAST_CLIPS_OF_A_CLASS))
        true_rows = []
        for index in chosen.tolist():
            boxes, actions = clips.people(index)
            person, label = np.nonzero(actions > 0)
            true_rows.append((np.full(len(person), index), boxes[person], label))
        if not any(len(own) for _, _, own in true_rows):
            return {}
        found_rows = [
            row
            for start in range(0, len(chosen), _VALIDATION_BATCH)
            for row in self._detect(chosen[start : start + _VALIDATION_BATCH])
        ]
        truth = TrueBoxes(*map(np.concatenate, zip(*true_rows, strict=True)))
        found = ScoredBoxes(*map(np.concatenate, zip(*found_rows, strict=True)))
        precision = frame_map(truth, found, labels, _MATCH_IOU, pad=0)
        return class_scores({"frame_map": precision.mean}, precision.by_label, labels)

    def _detect(self, indices: Ints) -> list[tuple[np.ndarray, ...]]:
        device = next(self.network.parameters()).device
        clips = torch.from_numpy(np.stack([self._held_out.clip(index) for index in indices]))
        decoded = self._head.to(device)(self._run(clips.to(device)))
        outputs = {
            name: output.cpu().numpy()
            for name, output in zip(self._head.names, decoded, strict=True)
        }
        rows: list[tuple[np.ndarray, ...]] = []
        for row, index in enumerate(indices):
            found = select_people(self._stage, outputs, row, self._stage.size_hw)
            boxes, actions = self._held_out.people(index)
            # Whatever is said of someone whose actions nobody labelled is neither right nor wrong.
            overlaps, unknown = pairwise_iou(found.boxes_xyxy, boxes), actions[:, 0] == NO_LABEL
            rival = overlaps[:, ~unknown].max(axis=1, initial=_MATCH_IOU)
            found = found.take(np.flatnonzero(overlaps[:, unknown].max(axis=1, initial=0) <= rival))
            rows.append((np.full(len(found.scores), index), found.boxes_xyxy, found.actions))
        return rows

    def _run(self, clips: Tensor) -> Tensor:
        """uint8 [B, frames, height, width, 3] to the network's raw output in FP32."""
        frames = self._normalise.to(clips.device)(clips.flatten(0, 1))
        with PlanarDepthwise():
            raw: Tensor = self.network(frames.unflatten(0, clips.shape[:2]).transpose(1, 2))
        return raw.float()


def _spread(indices: Ints, most: int) -> Ints:
    count = min(len(indices), most)
    return indices[np.arange(count) * len(indices) // max(count, 1)]
