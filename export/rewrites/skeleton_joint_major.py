"""2s-AGCN in the layout `[people * joints, frames, channels]`, for a CPU.

Mixing channels, mixing joints, comparing joints and transforming time are then all matrix
products on the data as it lies, with no transposed copy between them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...models.graphs import SUBSETS
from .skeleton_folding import Affine, FoldedBlock
from .skeleton_spectral import SpectralConv


class _Pointwise(nn.Module):
    """Mixes the channels of `[rows, channels]`; the bias rides in the same Gemm."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.squeeze(-1).T.contiguous())
        self.bias = nn.Parameter(bias.clone())

    def forward(self, rows: Tensor) -> Tensor:
        return torch.addmm(self.bias, rows, self.weight)


class _JointMajorBlock(nn.Module):
    def __init__(self, block: FoldedBlock) -> None:
        super().__init__()
        self.frames, self.joints, self.stride = block.frames, block.graph.shape[-1], block.stride
        self.has_shortcut = block.has_shortcut
        self.inputs, self.outputs = block.embeddings.weight.shape[1], len(block.subsets.bias)
        self.embedding = len(block.embeddings.bias) // (2 * SUBSETS)
        weight, bias = block.embeddings
        self.embeddings = nn.ModuleList(map(_Pointwise, weight.chunk(6), bias.chunk(6)))
        self.graph = nn.Parameter(block.graph.transpose(1, 2).flatten(0, 1).clone())
        self.gain = None if block.gain is None else nn.Parameter(block.gain.clone())
        self.subsets = nn.Parameter(
            block.subsets.weight.squeeze(-1).T.reshape(3, self.inputs, -1).contiguous()
        )
        self.bias = nn.Parameter(block.subsets.bias.clone())
        self.down = (
            None
            if block.down is None
            else _Pointwise(block.down.weight, block.down.bias + block.subsets.bias)
        )
        self.temporal = SpectralConv(block.temporal, block.stride, block.frames, self.joints)
        self.residual = None if block.residual is None else _Pointwise(*block.residual)

    def forward(self, x: Tensor) -> Tensor:
        frames, joints = self.frames, self.joints
        rows = x.reshape(-1, self.inputs)
        e = [m(rows).reshape(-1, joints, frames * self.embedding) for m in self.embeddings]
        s = torch.cat([b @ a.transpose(1, 2) for a, b in zip(e[:3], e[3:])], 1)
        g = (s.softmax(-1) if self.gain is None else s.tanh() * self.gain) + self.graph
        xs = x.reshape(-1, joints, frames * self.inputs)
        y = rows + self.bias if self.down is None else self.down(rows)
        for gk, w in zip(g.split([joints] * 3, 1), self.subsets):
            y = torch.addmm(y, (gk @ xs).reshape(-1, self.inputs), w)
        y = self.temporal(torch.relu(y).reshape(-1, frames, self.outputs))
        if self.residual is not None:
            y = y + self.residual(x[:, :: self.stride].reshape(-1, self.inputs)).reshape(
                -1, self.temporal.frames, self.outputs
            )
        elif self.has_shortcut:
            y = y + x
        return torch.relu(y)


class JointMajorStreams(nn.Module):
    """Normalised `[N, S, people, T, V, 3]` to pooled features `[N * people, S, width]`."""

    def __init__(self, streams: Sequence[Sequence[FoldedBlock]]) -> None:
        super().__init__()
        first, last = streams[0][0], streams[0][-1]
        joints = first.graph.shape[-1]
        self.input_shape = (-1, first.frames, first.embeddings.weight.shape[1])
        self.output_shape = (-1, joints * -(-last.frames // last.stride), len(last.temporal.bias))
        self.streams = nn.ModuleList(
            nn.Sequential(*map(_JointMajorBlock, blocks)) for blocks in streams
        )

    def forward(self, skeletons: Tensor) -> Tensor:
        skeletons = skeletons.transpose(3, 4)
        features = [
            blocks(skeletons[:, index].reshape(self.input_shape)).reshape(self.output_shape)
            for index, blocks in enumerate(self.streams)
        ]
        return torch.stack([stream.mean(dim=1) for stream in features], dim=1)
