"""2s-AGCN in few, wide kernels, for a GPU.

Streams become convolution groups, and the three subsets one batched product. A block is then
three convolutions and two products whatever the number of streams, with no arithmetic added.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from ....models.agcn import SUBSETS
from .folding import Affine, FoldedBlock


def _grouped_conv(streams: Sequence[Affine | None], stride: int = 1) -> nn.Module:
    """One convolution with a group per stream, or the identity where the streams have none."""
    affines = [affine for affine in streams if affine is not None]
    if not affines:
        return nn.Identity()
    groups, (outputs, inputs, taps) = len(affines), affines[0].weight.shape
    conv = nn.Conv2d(
        groups * inputs, groups * outputs, (taps, 1), (stride, 1), (taps // 2, 0), groups=groups
    )
    conv.weight = nn.Parameter(torch.cat([affine.weight for affine in affines]).unsqueeze(-1))
    conv.bias = nn.Parameter(torch.cat([affine.bias for affine in affines]))
    return conv


class _GroupedBlock(nn.Module):
    """Works on `[people, streams * channels, frames, joints]`."""

    def __init__(self, streams: Sequence[FoldedBlock]) -> None:
        super().__init__()
        first = streams[0]
        self.streams, self.frames, self.joints = len(streams), first.frames, first.joints
        self.channels = first.inputs
        self.terms = first.similarity_terms
        self.has_shortcut = first.has_shortcut
        self.graph = nn.Parameter(torch.stack([block.graph for block in streams]))
        gains = [block.gain for block in streams if block.gain is not None]
        self.gain = nn.Parameter(torch.cat(gains).view(-1, 1, 1, 1)) if gains else None
        self.embeddings = _grouped_conv([block.embeddings for block in streams])
        self.subsets = _grouped_conv([block.subsets for block in streams])
        self.down = _grouped_conv([block.down for block in streams])
        self.temporal = _grouped_conv([block.temporal for block in streams], first.stride)
        self.residual = _grouped_conv([block.residual for block in streams], first.stride)

    def forward(self, x: Tensor) -> Tensor:
        streams, frames, joints = self.streams, self.frames, self.joints
        embeddings = self.embeddings(x).reshape(-1, streams, 2 * SUBSETS, self.terms, joints)
        a, b = torch.split(embeddings, [SUBSETS, SUBSETS], dim=2)
        similarity = a.transpose(-1, -2) @ b
        adaptive = similarity.softmax(-2) if self.gain is None else similarity.tanh() * self.gain
        mixed = x.reshape(-1, streams, 1, self.channels * frames, joints) @ (adaptive + self.graph)
        mixed = mixed.reshape(-1, streams * SUBSETS * self.channels, frames, joints)
        y = self.temporal(torch.relu(self.subsets(mixed) + self.down(x)))
        return torch.relu(y + self.residual(x) if self.has_shortcut else y)


class GroupedStreams(nn.Module):
    """Normalised `[N, S, people, T, V, 3]` to pooled features `[N * people, S, width]`."""

    def __init__(self, streams: Sequence[Sequence[FoldedBlock]]) -> None:
        super().__init__()
        first = streams[0][0]
        self.streams, self.width = len(streams), streams[0][-1].outputs
        self.shape = (-1, self.streams * first.inputs, first.frames, first.joints)
        self.blocks = nn.Sequential(*map(_GroupedBlock, zip(*streams, strict=True)))

    def forward(self, skeletons: Tensor) -> Tensor:
        x = self.blocks(skeletons.permute(0, 2, 1, 5, 3, 4).reshape(self.shape))
        return cast(Tensor, x.mean(dim=(2, 3)).reshape(-1, self.streams, self.width))
