"""How each kind of network is run, and which errors in its answers matter."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...export.stages.detector import DetectorEnds
from ...export.stages.heads import Normalise
from .distilling import Outputs

# Only the likeliest cells can become people.
_CANDIDATES = 128


@dataclass(frozen=True)
class DetectorReading:
    ends: DetectorEnds
    nms_iou: float

    def run(self, network: nn.Module, inputs: Tensor) -> Outputs:
        clips = inputs if inputs.ndim == 5 else inputs[:, None]
        frames = self.ends.normalise.to(clips.device)(clips.flatten(0, 1))
        raw = network(frames.unflatten(0, clips.shape[:2]).transpose(1, 2))
        head = self.ends.head.to(clips.device)
        return dict(zip(head.names, head(raw.float()), strict=True))

    def errors(self, outputs: Outputs, reference: Outputs) -> Outputs:
        scores = reference["scores"].detach()
        scores, cells = scores.topk(min(_CANDIDATES, scores.shape[1]))
        places = cells[..., None].expand(-1, -1, 4)
        found, boxes = (each["boxes"].gather(1, places) for each in (outputs, reference))
        sizes = (boxes[..., 2:] - boxes[..., :2]).detach().repeat(1, 1, 2).clamp(min=1e-3)
        chances = scores**4

        def shift(wanted: Tensor) -> Tensor:
            return (chances * ((found - wanted) / sizes).square().sum(dim=2)).mean()

        # Noise decides which of a person's cells survives suppression, so they must agree.
        votes = self._same_person(boxes.detach()) * (chances[:, None] + 1e-9)
        agreed = (functional.normalize(votes, p=1, dim=2)[..., None] * boxes[:, None]).sum(dim=2)
        return {
            "boxes": shift(boxes),
            "rivals": shift(agreed),
            "scores": functional.mse_loss(outputs["scores"], reference["scores"]),
            "actions": functional.mse_loss(outputs["actions"], reference["actions"]),
        }

    def _same_person(self, boxes: Tensor) -> Tensor:
        low, high = boxes[..., :2], boxes[..., 2:]
        extent = torch.minimum(high[:, None], high[:, :, None])
        shared = (extent - torch.maximum(low[:, None], low[:, :, None])).clamp(min=0).prod(dim=3)
        areas = (high - low).prod(dim=2)
        return shared >= self.nms_iou * (areas[:, None] + areas[:, :, None] - shared)


@dataclass(frozen=True)
class PoseReading:
    normalise: Normalise

    def run(self, network: nn.Module, inputs: Tensor) -> Outputs:
        x, y = network(self.normalise.to(inputs.device)(inputs))
        return {"x": x.float(), "y": y.float()}

    def errors(self, outputs: Outputs, reference: Outputs) -> Outputs:
        """Bins near a peak decide where a joint is. The rest need only stay below."""
        return {
            axis: ((outputs[axis] - bins).square() * (bins.clamp(0, 1) + 0.05)).mean()
            for axis, bins in reference.items()
        }


@dataclass(frozen=True)
class SkeletonReading:
    slots: int

    def run(self, network: nn.Module, inputs: Tensor) -> Outputs:
        padding = (0, 0) * 3 + (0, self.slots - inputs.shape[1])
        return {"logits": network(functional.pad(inputs, padding)).float()}

    def errors(self, outputs: Outputs, reference: Outputs) -> Outputs:
        return {"logits": functional.mse_loss(outputs["logits"], reference["logits"])}
