"""A recipe's `[clips]` table, and its C3D."""

from __future__ import annotations

import hashlib
import logging
from functools import partial
from typing import Annotated, Literal

import msgspec
import torch
from torch import Tensor

from ...common.errors import ActedgeError
from ...models.c3d import C3d, Layout, Pool5, cells_of
from ...models.loading import load_checkpoint
from ...runtime.analyses.clips.analyser import FRAMES, NAME, ClipSettings, Stride
from ...runtime.analyses.clips.descriptions import FEATURES, MEASURES
from ...runtime.analyses.contract import Analysis, Framing
from ...runtime.bundle.manifest import Role
from ...runtime.bundle.model import INPUT
from ...runtime.bundle.settings import Fraction, Rate, Side
from ..exportable import Exportable, SingleStep
from ..recipe.schema import AnalysisRecipe, Count, Normalisation, StageTraining
from ..recipe.weights import fetch_weights, read_labels
from ..rewrites.c3d import rewrite_c3d
from .heads import Head, Normalise

logger = logging.getLogger(__name__)

_PUBLISHED_HW = (112, 112)
_Preparation = tuple[Normalisation, tuple[int, int] | int]
_PORT: _Preparation = Normalisation(channels="bgr", mean=(90, 98, 102)), (128, 171)
# The pixels and the scaling of the code base that writes each layout.
_PREPARATIONS: dict[Layout, _Preparation] = {
    "flat": _PORT,
    "sequential": _PORT,
    "mmaction2": (Normalisation(mean=(104, 117, 128)), 128),
}
_Width = Annotated[int, msgspec.Meta(ge=4, le=1024)]


class ClipTraining(StageTraining, frozen=True, kw_only=True):
    # An SVM on the checkpoint's descriptors, or every layer. By default the SVM, where there is a
    # checkpoint.
    method: Literal["svm", "network"] | None = None
    # The SVM sees this many principal components of the descriptor.
    pca: Count | None = None
    # By default, cross-validation chooses it.
    svm_c: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    mirror: bool | None = None
    # From scratch only: the channels of the five stages, and those of fc6 and fc7.
    widths: tuple[_Width, _Width, _Width, _Width, _Width] = (64, 128, 256, 512, 512)
    hidden: Annotated[int, msgspec.Meta(ge=4, le=4096)] = 4096


class ClipRecipe(AnalysisRecipe, frozen=True, kw_only=True):
    rate_hz: Rate = 25
    pool5: Pool5 = "padded"
    size_hw: tuple[Side, Side] = _PUBLISHED_HW
    # By default, these two are as in the code base that wrote the checkpoint.
    scale_to: tuple[Side, Side] | int | None = None
    input: Normalisation | None = None
    filter: Literal["area", "bilinear"] = "bilinear"
    stride: Stride = 8
    threshold: Fraction = 0.0
    train: ClipTraining = ClipTraining()

    def __post_init__(self) -> None:
        if any(side % 16 for side in self.size_hw):
            raise ValueError("The sides of `size_hw` must be multiples of 16")
        Framing(size_hw=self.size_hw, scale_to=self.scale_to)


class NormaliseClips(Normalise):
    """uint8 RGB [N, frames, H, W, 3] to the network's float [N, 3, frames, H, W]."""

    def forward(self, images: Tensor) -> Tensor:
        frames, height, width = map(int, images.shape[1:4])
        tall = images.float().reshape(-1, frames * height, width, 3)
        return super().forward(tall).reshape(-1, 3, frames, height, width)


class ClipHead(Head):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.names = ("pool5", "fc6", "fc7", *(("logits", "scores") if classes else ()))

    def forward(self, *outputs: Tensor) -> tuple[Tensor, ...]:
        return (*outputs, outputs[-1].softmax(1)) if "scores" in self.names else outputs


def load(table: ClipRecipe) -> tuple[Analysis, dict[Role, Exportable]]:
    network, table = load_c3d(table)
    classes, svm, same = network.config.classes, network.svm, network.same
    if not classes:
        logger.info(
            "This C3D has no classifier: the bundle describes and searches, but `run` finds "
            "nothing with it. `actedge train` adds one from a few labelled clips."
        )
    settings = ClipSettings(
        stride=table.stride,
        threshold=table.threshold,
        fingerprint=_fingerprint(network, table),
        svm_bias=svm.bias.tolist() if svm else None,
        same_weights=same.weight[0].tolist() if same else None,
        same_bias=same.bias.item() if same else 0.0,
    )
    analysis = msgspec.structs.replace(
        sampling(table),
        labels=read_labels(table.labels, classes, NAME),
        settings=msgspec.to_builtins(settings),
    )
    example = torch.zeros(1, FRAMES, *table.size_hw, 3, dtype=torch.uint8)
    rewrite = partial(rewrite_c3d, network)
    exportable = SingleStep("C3D", rewrite, normaliser(table), ClipHead(classes), {INPUT: example})
    exportable.clip_frames = table.stride
    return analysis, {NAME: exportable}


def load_c3d(table: ClipRecipe) -> tuple[C3d, ClipRecipe]:
    """The table's network, and the table with its checkpoint's conventions filled in."""
    path = fetch_weights(table.weights, table.licence)
    network = load_checkpoint(path, NAME, C3d)
    network.pool5, config = table.pool5, network.config
    if config.cells != cells_of(table.size_hw):
        raise ActedgeError(
            f"The fc6 layer of {path} reads {config.cells} positions, and clips.size_hw = "
            f"{list(table.size_hw)} gives {cells_of(table.size_hw)}. Set its training size."
        )
    if config.measures not in (0, MEASURES * (len(FEATURES) - (not config.classes))):
        raise ActedgeError(f"{path} has a same-action classifier for another network.")
    return network, completed(table, *_PREPARATIONS[config.layout])


def completed(
    table: ClipRecipe, pixels: Normalisation, scale_to: tuple[int, int] | int
) -> ClipRecipe:
    """`scale_to` is for the published size. Another size keeps the same margin."""
    if table.size_hw != _PUBLISHED_HW:
        scale_to = round(min(table.size_hw) * 128 / 112)
    return msgspec.structs.replace(
        table, input=table.input or pixels, scale_to=table.scale_to or scale_to
    )


def sampling(table: ClipRecipe) -> Analysis:
    """Which frames the network sees, and how."""
    framing = Framing(size_hw=table.size_hw, scale_to=table.scale_to, filter=table.filter)
    return Analysis(rate_hz=table.rate_hz, framing=framing, context_s=FRAMES / table.rate_hz)


def normaliser(table: ClipRecipe) -> NormaliseClips:
    assert table.input
    return NormaliseClips(table.input)


def _fingerprint(network: C3d, table: ClipRecipe) -> str:
    assert table.input
    frames = float(table.rate_hz), table.size_hw, table.scale_to, table.filter, table.pool5
    pixels = table.input.channels, [float(x) for x in (*table.input.mean, *table.input.std)]
    digest = hashlib.sha256(msgspec.json.encode([frames, pixels]))
    for layer in (*(conv for _, conv, _ in network.layers()), network.fc6):
        for tensor in layer.parameters():
            digest.update(tensor.detach().numpy().data)
    return digest.hexdigest()[:16]
