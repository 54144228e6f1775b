"""A recipe's `[boundaries]` table, and its two networks: the frame encoder and the judge."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import msgspec
import torch
from torch import Tensor, nn

from ...common.errors import ActedgeError
from ...models.boundaries import BoundaryNet, Encoder, SideDistance, Vclr, arriving_motion
from ...models.loading import load_checkpoint
from ...runtime.analyses.boundaries import ENCODER, JUDGE, LABEL, PREVIOUS, BoundarySettings
from ...runtime.analyses.contract import Analysis, Framing
from ...runtime.bundle.model import INPUT
from ...runtime.bundle.settings import Rate, Settings
from ..exportable import Exportable, SingleStep
from ..recipe.schema import IMAGENET, AnalysisRecipe, StageTraining
from ..recipe.weights import fetch_weights
from .heads import Head, Normalise, RawOutputs

# Matching compares every place of a frame with every other.
_Side = Annotated[int, msgspec.Meta(ge=32, le=512)]


class BoundaryTraining(Settings, frozen=True, kw_only=True):
    # From scratch only.
    backbone: Literal["resnet10", "resnet18", "resnet50"] = "resnet50"
    width: Annotated[int, msgspec.Meta(ge=8, le=128, multiple_of=8)] = 64
    motion: bool = True
    # Without it, the classifier is PC's.
    compare_sides: bool = True
    # By default on, unless there are labels and the weights already hold a classifier.
    pretrain: bool | None = None
    # With no labels at all, the threshold gives one boundary in this time.
    event_s: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 3.0
    pretraining: StageTraining = StageTraining()
    classifier: StageTraining = StageTraining()


class BoundaryRecipe(AnalysisRecipe, frozen=True, kw_only=True):
    rate_hz: Rate = 10
    size_hw: tuple[_Side, _Side] = (224, 224)
    resize: Literal["area", "bilinear", "nearest"] = "area"
    # A classifier's probability, by default 0.5, or with no classifier a cosine distance.
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    window: BoundarySettings = BoundarySettings()
    train: BoundaryTraining = BoundaryTraining()


class _Step(nn.Module):
    """A frame and what was matched of the one before, to its features and the same of it."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, frames: Tensor, *previous: Tensor) -> tuple[Tensor, ...]:
        encoder, motion = self.encoder, self.encoder.motion
        maps = encoder.early(frames)
        if motion is None:
            return (encoder.late(maps),)
        described = motion.describe(maps)
        added = motion.flow_refinement(arriving_motion(described, *previous))
        return encoder.late(maps + added), described


class _Odds(Head):
    """Rescales the odds so that the threshold is a score of 0.5, where the labels change."""

    names = ("logits", "scores")

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self._shift = torch.tensor([math.log(1 - threshold), math.log(threshold)])

    def forward(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        shifted = logits - self._shift
        return shifted, shifted.softmax(1)


def analysis_of(table: BoundaryRecipe) -> Analysis:
    if table.labels:
        raise ActedgeError("Boundaries have no classes. Remove `labels` from [boundaries].")
    return Analysis(
        rate_hz=table.rate_hz,
        framing=Framing(size_hw=table.size_hw, filter=table.resize),
        labels=[LABEL],
        context_s=(2 * table.window.side + 2) / table.rate_hz,
        settings=msgspec.to_builtins(table.window),
    )


def load_networks(table: BoundaryRecipe) -> tuple[Encoder, nn.Module]:
    """The encoder, and what judges the two sides of a moment."""
    path = fetch_weights(table.weights, table.licence)
    network: BoundaryNet | Vclr = load_checkpoint(path, "boundaries", BoundaryNet, Vclr)  # type: ignore[assignment]
    if isinstance(network, BoundaryNet):
        return network.backbone, network.fc
    return network, SideDistance()


def load(table: BoundaryRecipe) -> tuple[Analysis, dict[str, Exportable]]:
    analysis = analysis_of(table)
    encoder, judge = load_networks(table)
    if isinstance(judge, SideDistance) and table.threshold is None:
        raise ActedgeError(
            "These weights hold no classifier, so [boundaries] needs a `threshold`: the cosine "
            "distance that counts as a boundary. `actedge train` sets it from your footage."
        )
    inputs = {INPUT: torch.zeros(1, *table.size_hw, 3, dtype=torch.uint8)}
    if width := encoder.shape.motion_width:
        inputs[PREVIOUS] = torch.zeros(1, width, *(math.ceil(side / 8) for side in table.size_hw))
    encoding = SingleStep(
        "ResNet with MotionSqueeze" if width else "ResNet",
        lambda _: _Step(encoder).eval(),
        Normalise(IMAGENET),
        RawOutputs("features", "described") if width else RawOutputs("features"),
        inputs,
    )
    judging = SingleStep(
        "Cosine distance" if isinstance(judge, SideDistance) else "Boundary classifier",
        lambda _: judge,
        nn.Identity(),
        _Odds(table.threshold or 0.5),
        {INPUT: torch.zeros(1, 2, encoder.shape.features)},
    )
    # Each tick waits for the one before it.
    encoding.batches = judging.batches = ((1, 1), (1, 1))
    return analysis, {ENCODER: encoding, JUDGE: judging}
