"""2s-AGCN's weights with batch norms and scales folded in, and its three subsets stacked."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from ....models.agcn import SUBSETS, AgcnBlock
from ..folded_conv import fold_norm


class Affine(NamedTuple):
    weight: Tensor
    """`[outputs, inputs, taps]`"""
    bias: Tensor


@dataclass(frozen=True)
class FoldedBlock:
    embeddings: Affine
    """The three `a` embeddings, then the three `b`, scaled so that `a . b` is the similarity."""
    graph: Tensor
    gain: Tensor | None
    """Multiplies MMAction2's tanh of the similarity. None stands for the paper's softmax."""
    subsets: Affine
    """From the three subsets' channels, one subset after the other."""
    down: Affine | None
    temporal: Affine
    residual: Affine | None
    has_shortcut: bool
    stride: int
    frames: int
    """At the block's input."""

    @property
    def output_frames(self) -> int:
        return math.ceil(self.frames / self.stride)

    @property
    def joints(self) -> int:
        return self.graph.shape[-1]

    @property
    def inputs(self) -> int:
        return self.embeddings.weight.shape[1]

    @property
    def outputs(self) -> int:
        return len(self.temporal.bias)

    @property
    def similarity_terms(self) -> int:
        return len(self.embeddings.bias) // (2 * SUBSETS) * self.frames


def fold_blocks(blocks: Iterable[AgcnBlock], frames: int) -> list[FoldedBlock]:
    folded = []
    for block in blocks:
        folded.append(_fold_block(block, frames))
        frames = folded[-1].output_frames
    return folded


def _fold_block(block: AgcnBlock, frames: int) -> FoldedBlock:
    unit, residual = block.graph, block.residual
    # Each side takes the root of the divisor: all of it on one side would leave that side's
    # weights below FP16's smallest normal number.
    scale = (unit.embedding * frames) ** -0.5
    weights, biases = zip(*map(_affine, [*unit.conv_a, *unit.conv_b]), strict=True)
    embeddings = Affine(torch.cat(weights) * scale, torch.cat(biases) * scale)
    weights, biases = zip(*map(_affine, unit.conv_d), strict=True)
    subsets = Affine(torch.cat(weights, dim=1), torch.stack(biases).sum(dim=0))
    return FoldedBlock(
        embeddings=embeddings,
        graph=unit.static_graph().detach(),
        gain=None if unit.flavour == "paper" else unit.alpha.detach(),
        subsets=_fold(subsets, unit.bn),
        down=None if unit.down is None else _fold(_affine(unit.down[0]), unit.down[1]),
        temporal=_fold(_affine(block.temporal.conv), block.temporal.bn),
        residual=None if residual is None else _fold(_affine(residual.conv), residual.bn),
        has_shortcut=block.has_shortcut,
        stride=block.stride,
        frames=frames,
    )


def _affine(module: nn.Module) -> Affine:
    conv = cast(nn.Conv2d, module)
    return Affine(conv.weight.detach().squeeze(-1), cast(Tensor, conv.bias).detach())


def _fold(affine: Affine, norm: nn.Module) -> Affine:
    return Affine(*fold_norm(*affine, norm))
