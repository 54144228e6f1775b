"""Teaching a network to give, with INT8's rounding, what it gave without."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...export.stages.detector import DetectorEnds
from ...export.stages.heads import Normalise
from ...runtime.bundle.model import INPUT
from ..batches import collate
from ..snapshot import Tensors
from ..task import Batch, Example, Scores
from ..tasks.detector.depthwise import PlanarDepthwise
from .rounding import Int8Rounding

# Activations are rounded this much harder than INT8 will. Their noise then outweighs that of the
# weights, as it does once the export has rounded those adaptively.
_COARSENESS = 2.0
# The cost of moving away from the teacher, against the same amount of noise.
_DRIFT_WEIGHT = 0.1
_BATCH = 16
# Only the likeliest cells can become people.
_CANDIDATES = 128


@dataclass(frozen=True)
class RecordedInputs:
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def example(self, index: int, rng: np.random.Generator | None = None) -> Example:
        return {INPUT: np.asarray(self.items[index])}


class Comparison(Protocol):
    """How one kind of network is run, and how two of its answers are compared."""

    def run(self, network: nn.Module, inputs: Tensor) -> Tensors: ...

    def errors(self, outputs: Tensors, reference: Tensors) -> Tensors:
        """Mean squares, by name."""


class Distillation:
    """The teacher is `network` as it is now. Errors count in units of those that INT8 gives it.

    `inputs` has those for training, and those that are held out.
    """

    def __init__(
        self,
        network: nn.Module,
        comparison: Comparison,
        inputs: Sequence[Sequence[Any]],
        streams: int,
    ) -> None:
        for layer in (module for module in network.modules() if isinstance(module, nn.Conv2d)):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        examples, held_out = map(RecordedInputs, inputs)
        self.network, self.examples = network, examples
        self._comparison, self._held_out, self._streams = comparison, held_out, streams
        self._teacher = deepcopy(network).eval().requires_grad_(False)

    def loss(self, batch: Batch) -> Tensors:
        """Noise is taken against the network's own exact answer, with a gradient through both.

        Most of the two gradients then cancels, and what is left is how to be less sensitive.
        Against the teacher's answer, that part drowns in the noise itself.
        """
        inputs = batch[INPUT]
        with torch.no_grad():
            taught = self._run(self._teacher, inputs)
        exact, rounded = (self._run(self.network, inputs, c) for c in (0.0, _COARSENESS))
        return {
            "noise": self._error(rounded, exact),
            "drift": _DRIFT_WEIGHT * self._error(exact, taught),
        }

    def validate(self) -> Scores:
        """The share of INT8's squared error that is gone, and how far the FP32 answers moved."""
        noise = drift = 0.0
        for inputs, share in self._batches():
            exact = self._run(self.network, inputs)
            noise += share * float(self._error(self._run(self.network, inputs, 1.0), exact))
            drift += share * float(self._error(exact, self._run(self._teacher, inputs)))
        return {"noise_removed": 1 - noise, "drift": drift}

    def _error(self, outputs: Tensors, reference: Tensors) -> Tensor:
        errors = self._comparison.errors(outputs, reference)
        return torch.stack([error / self._units[name] for name, error in errors.items()]).mean()

    @cached_property
    def _units(self) -> Scores:
        units: Scores = {}
        with torch.no_grad():
            for inputs, share in self._batches():
                rounded, exact = (self._run(self._teacher, inputs, c) for c in (1.0, 0.0))
                for name, error in self._comparison.errors(rounded, exact).items():
                    units[name] = units.get(name, 1e-20) + share * float(error)
        return units

    def _batches(self) -> Iterator[tuple[Tensor, float]]:
        device, count = next(self.network.parameters()).device, len(self._held_out)
        for start in range(0, count, _BATCH):
            rows = [self._held_out.example(i) for i in range(start, min(start + _BATCH, count))]
            yield collate(rows)[INPUT].to(device), len(rows) / count

    def _run(self, network: nn.Module, inputs: Tensor, coarseness: float = 0.0) -> Tensors:
        # Batch norms keep their statistics and dropout stays off, as in the export.
        network.eval()
        if next(network.parameters()).device != inputs.device:  # The loop moves only the student.
            network.to(inputs.device)
        rounding = Int8Rounding(coarseness, self._streams) if coarseness else nullcontext()
        # Mixed precision would add as much noise as that which is being measured.
        with torch.autocast(inputs.device.type, enabled=False), PlanarDepthwise(), rounding:
            return self._comparison.run(network, inputs)


@dataclass(frozen=True)
class DetectorComparison:
    ends: DetectorEnds
    nms_iou: float

    def run(self, network: nn.Module, inputs: Tensor) -> Tensors:
        clips = inputs if inputs.ndim == 5 else inputs[:, None]
        frames = self.ends.normalise.to(clips.device)(clips.flatten(0, 1))
        raw = network(frames.unflatten(0, clips.shape[:2]).transpose(1, 2))
        head = self.ends.head.to(clips.device)
        return dict(zip(head.names, head(raw.float()), strict=True))

    def errors(self, outputs: Tensors, reference: Tensors) -> Tensors:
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
class PoseComparison:
    normalise: Normalise

    def run(self, network: nn.Module, inputs: Tensor) -> Tensors:
        x, y = network(self.normalise.to(inputs.device)(inputs))
        return {"x": x.float(), "y": y.float()}

    def errors(self, outputs: Tensors, reference: Tensors) -> Tensors:
        """Bins near a peak decide where a joint is. The rest need only stay below."""
        return {
            axis: ((outputs[axis] - bins).square() * (bins.clamp(0, 1) + 0.05)).mean()
            for axis, bins in reference.items()
        }


@dataclass(frozen=True)
class SkeletonComparison:
    slots: int

    def run(self, network: nn.Module, inputs: Tensor) -> Tensors:
        padding = (0, 0) * 3 + (0, self.slots - inputs.shape[1])
        return {"logits": network(functional.pad(inputs, padding)).float()}

    def errors(self, outputs: Tensors, reference: Tensors) -> Tensors:
        return {"logits": functional.mse_loss(outputs["logits"], reference["logits"])}
