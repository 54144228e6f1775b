"""The `[segments]` table, and the two graphs of a temporal action detector."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import msgspec
import torch
from torch import Tensor, nn

from ...common.errors import ActedgeError
from ...models.loading import load_checkpoint
from ...models.segment_detector import Fusion, SegmentDetector
from ...models.tsm import SNIPPET_FRAMES
from ...runtime.analyses.contract import Analysis, Framing
from ...runtime.analyses.segments.analyser import BACKBONE, HEAD
from ...runtime.analyses.segments.settings import (
    SegmentSettings,
    SnippetFrames,
    Suppression,
    Threshold,
    WindowSteps,
)
from ...runtime.bundle.model import INPUT
from ...runtime.bundle.settings import Fraction, Rate, Side
from ..exportable import Exportable, SingleStep
from ..recipe.schema import IMAGENET, AnalysisRecipe, StageTraining
from ..recipe.weights import fetch_weights, read_labels
from ..rewrites.tsm import rewrite_tsm
from .heads import Normalise, RawOutputs

_Width = Annotated[int, msgspec.Meta(ge=8, le=1024, multiple_of=8)]
_Depth = Annotated[int, msgspec.Meta(ge=1, le=36)]
_Weight = Annotated[float, msgspec.Meta(ge=0, le=1000)]
# Calibration needs no more of a window than this.
_MOST_CONTEXT_S = 60


class SegmentTraining(StageTraining, frozen=True, kw_only=True):
    """The schedule's keys apply to the teacher and to the student."""

    distillation: Literal["decomposed", "conventional", "none"] = "decomposed"
    fusion: Fusion = "attention"
    motion: Literal["gradient", "flow"] = "gradient"
    # A teacher from an earlier run with the same `motion` and labels, which is then not trained.
    teacher_weights: str | None = None
    # A TSM classifier, from whose backbone the teacher and the student start.
    backbone_weights: str | None = None
    # The architecture, as far as no checkpoint gives it.
    backbone: Literal["tsm18", "tsm50"] = "tsm18"
    width: _Width = 64
    depths: tuple[_Depth, _Depth, _Depth, _Depth] | None = None
    head_width: _Width = 512
    levels: Annotated[int, msgspec.Meta(ge=1, le=8)] = 6
    regression_weight: _Weight = 1.0
    feature_weight: _Weight = 1.0
    label_smoothing: Fraction = 0.0
    # By default on, unless a label speaks of left, right or clockwise.
    mirror: bool | None = None
    # Where the videos of THUMOS14 or ActivityNet are, if not beside their annotations.
    videos_folder: str | None = None
    # Keeps the decoded frames and their flow for later runs.
    frames_folder: str | None = None


class SegmentRecipe(AnalysisRecipe, frozen=True, kw_only=True):
    rate_hz: Rate = 15
    size_hw: tuple[Side, Side] = (112, 112)
    # A size, or the length of the shorter side, before the middle is cut to `size_hw`.
    scale_to: tuple[Side, Side] | int | None = None
    snippet_frames: SnippetFrames = SNIPPET_FRAMES
    window_steps: WindowSteps = 64
    threshold: Threshold = 0.3
    nms: Suppression = Suppression()
    train: SegmentTraining = SegmentTraining()

    def __post_init__(self) -> None:
        self.framing()

    def framing(self) -> Framing:
        return Framing(size_hw=self.size_hw, scale_to=self.scale_to, filter="area")


class NormaliseSnippets(Normalise):
    """uint8 [snippets, frames, H, W, 3] to float [snippets * frames, 3, H, W]."""

    def __init__(self) -> None:
        super().__init__(IMAGENET)

    def forward(self, images: Tensor) -> Tensor:
        # The cast comes first, for TensorRT.
        return super().forward(images.float().flatten(0, 1))


def load(table: SegmentRecipe) -> tuple[Analysis, dict[str, Exportable]]:
    network = load_detector(table.weights, table)
    config = network.config
    if config.modality != "rgb":
        raise ActedgeError(
            f"{table.weights} is a motion teacher, which is for training only. Set "
            "segments.weights to the student, segments.safetensors."
        )
    labels = read_labels(table.labels, config.head.classes, "segments")
    analysis = analysis_of(table, labels, len(config.head.windows))

    features = partial(rewrite_tsm, network.base_model, table.size_hw)
    snippet = torch.zeros(1, table.snippet_frames, *table.size_hw, 3, dtype=torch.uint8)
    name = "TSM-50" if config.backbone.bottleneck else "TSM-18"
    backbone = SingleStep(
        name, features, NormaliseSnippets(), RawOutputs("features"), {INPUT: snippet}
    )
    window = {
        "features": torch.zeros(1, config.backbone.stage_channels[-1], table.window_steps),
        "mask": torch.ones(1, 1, table.window_steps),
    }
    outputs = RawOutputs("logits", "offsets")
    head = SingleStep("ActionFormer", lambda _: network, nn.Identity(), outputs, window)
    head.batches = ((1, 1), (1, 1))
    return analysis, {BACKBONE: backbone, HEAD: head}


def load_detector(location: str, table: SegmentRecipe) -> SegmentDetector:
    """A student or a teacher, for snippets of the table's length."""
    stored = load_checkpoint(fetch_weights(location, table.licence), "segments", SegmentDetector)
    if stored.config.backbone.shift_frames == table.snippet_frames:
        return stored
    backbone = replace(stored.config.backbone, shift_frames=table.snippet_frames)
    network = SegmentDetector(replace(stored.config, backbone=backbone))
    network.load_state_dict(stored.state_dict())
    return network.eval()


def analysis_of(table: SegmentRecipe, labels: list[str], levels: int) -> Analysis:
    if table.window_steps % (top_stride := 1 << (levels - 1)):
        raise ActedgeError(
            f"segments.window_steps is {table.window_steps}, but a head with {levels} levels "
            f"needs a multiple of {top_stride}."
        )
    settings = SegmentSettings(
        snippet_frames=table.snippet_frames,
        window_steps=table.window_steps,
        levels=levels,
        threshold=table.threshold,
        nms=table.nms,
    )
    return Analysis(
        rate_hz=table.rate_hz,
        framing=table.framing(),
        labels=labels,
        context_s=min(table.window_steps * table.snippet_frames / table.rate_hz, _MOST_CONTEXT_S),
        settings=msgspec.to_builtins(settings),
    )
