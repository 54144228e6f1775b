"""ActionFormer's targets and loss (Zhang et al., 2022), and distillation's (Lee et al., 2023)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ....models.actionformer import Predictions
from ....runtime.analyses.segments.candidates import Doubles, pyramid
from ....runtime.results import Floats, Ints
from ...processes import divisor

_CENTRE_RADIUS = 1.5
# The first level takes actions that reach this many steps from a point. Each next one doubles it.
_FIRST_REACH = 4
_SAME_LENGTH = 1e-3
_POSITIVE_WEIGHT = 0.25
_MOMENTUM = 0.9
_TINY = 1e-8


class Targets(NamedTuple):
    classes: Floats  # [points, classes], with several ones where actions coincide
    offsets: Floats  # [points, 2], and 0 where there is no action


def assign(bounds: Doubles, labels: Ints, classes: int, steps: int, levels: int) -> Targets:
    """A point takes the shortest action, of [N, 2], that is centred near it and suits its level."""
    places, strides = (each[:, None] for each in pyramid(steps, levels))
    if not len(bounds):
        return Targets(*(np.zeros((len(places), width), np.float32) for width in (classes, 2)))
    offsets = np.stack([places - bounds[:, 0], bounds[:, 1] - places], axis=2)
    reach, most = offsets.max(2), _FIRST_REACH * strides
    fits = (
        (offsets.min(2) > 0)
        & (np.abs(places - bounds.mean(1)) < _CENTRE_RADIUS * strides)
        & ((reach >= most / 2) | (strides == 1))
        & ((reach <= most) | (strides == strides.max()))
    )
    lengths = np.where(fits, bounds[:, 1] - bounds[:, 0], np.inf)
    chosen = fits & (lengths <= lengths.min(1, keepdims=True) + _SAME_LENGTH)
    shortest = offsets[np.arange(len(places)), lengths.argmin(1)]
    return Targets(
        (chosen @ (labels[:, None] == np.arange(classes))).astype(np.float32),
        (shortest / strides * fits.any(1, keepdims=True)).astype(np.float32),
    )


class Normaliser(nn.Module):
    """The running mean of the number of positive points, by which each loss is divided."""

    value: Tensor

    def __init__(self, first: float = 100.0) -> None:
        super().__init__()
        self.register_buffer("value", torch.tensor(first))

    def forward(self, classes: Tensor, valid: Tensor) -> Tensor:
        self.value.lerp_(divisor((classes.amax(2) * valid).sum()), 1 - _MOMENTUM)
        return self.value.clone()


def detection_loss(
    found: Predictions, classes: Tensor, offsets: Tensor, valid: Tensor, smoothing: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Sums of the focal loss over the `valid` points [B, points], and of DIoU over positives."""
    logits = found.logits.float()
    wanted = classes * (1 - smoothing) + smoothing / (classes.shape[2] + 1)
    wrong = logits.sigmoid() * (1 - wanted) + (1 - logits.sigmoid()) * wanted
    return (
        _focal(logits, wanted, wrong, valid),
        (_diou(found.offsets.float(), offsets) * classes.amax(2) * valid).sum(),
    )


def response_loss(found: Predictions, teacher: Predictions, valid: Tensor) -> tuple[Tensor, Tensor]:
    """The same two sums with the teacher's answers as targets. Both vanish where the two agree."""
    logits, wanted = found.logits.float(), teacher.logits.float().sigmoid()
    # Where the teacher has no extent at all, there is none to learn.
    weights = wanted.amax(2) * valid * (teacher.offsets.sum(2) > 0)
    return (
        _focal(logits, wanted, logits.sigmoid() - wanted, valid),
        (_diou(found.offsets.float(), teacher.offsets.float()) * weights).sum(),
    )


def feature_loss(features: Tensor, teacher: Tensor, mask: Tensor) -> Tensor:
    """The mean squared difference, over channels and unpadded steps."""
    errors = (features.float() - teacher.float()).square().mean(1, keepdim=True)
    return (errors * mask).sum() / divisor(mask.sum())


def _focal(logits: Tensor, wanted: Tensor, error: Tensor, valid: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    balance = _POSITIVE_WEIGHT * wanted + (1 - _POSITIVE_WEIGHT) * (1 - wanted)
    return ((balance * error.square() * entropy).sum(2) * valid).sum()


def _diou(offsets: Tensor, wanted: Tensor) -> Tensor:
    """Both intervals hold their point, so their union is also the interval that encloses them."""
    shared = torch.minimum(offsets, wanted).sum(2)
    either = torch.maximum(offsets, wanted).sum(2).clamp(min=_TINY)
    apart = (offsets - wanted).diff(dim=2)[..., 0] / 2
    return 1 - shared / either + (apart / either).square()
