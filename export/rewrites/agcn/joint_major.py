"""2s-AGCN in the layout `[people * joints, frames, channels]`, for a CPU.

Mixing channels, mixing joints, comparing joints and transforming time are then all matrix
products on the data as it lies, with no transposed copy between them.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ....models.agcn import SUBSETS
from ..toom_cook import count_products, transforms
from .folding import Affine, FoldedBlock

# Fetching a weight from memory takes about as long as this many multiply-adds.
_WEIGHT_COST = 16


def _tile_length(frames: int, taps: int, inputs: int, outputs: int, joints: int) -> int:
    """Long tiles need fewer products a frame, but larger transforms and more weights."""

    def cost(length: int) -> int:
        rows = math.ceil(frames / length) * joints
        transform = (length + taps - 1) * inputs + length * outputs
        weights = inputs * outputs
        return count_products(length, taps) * (rows * transform + (rows + _WEIGHT_COST) * weights)

    return min(range(1, frames + 1), key=cost)


class TiledTemporalConv(nn.Module):
    """A zero-padded convolution of stride 1 or 2 on `[people * joints, frames, channels]`."""

    window_frames: Tensor

    def __init__(self, affine: Affine, stride: int, frames: int, joints: int) -> None:
        super().__init__()
        # A strided convolution is an unstrided one over pairs of frames, their channels joined.
        weight = nn.functional.pad(affine.weight, (0, -affine.weight.shape[-1] % stride))
        weight = torch.unflatten(weight, -1, (-1, stride)).permute(2, 0, 3, 1).flatten(2)
        taps, self.outputs, self.inputs = weight.shape
        self.odd_frames = -frames % stride
        self.frames = frames = math.ceil(frames / stride)
        length = _tile_length(frames, taps, self.inputs, self.outputs, joints)
        signal, kernel, output = transforms(length, taps)
        self.products, window = signal.shape

        # Each tile has its own copy of the transform, with zeros for the frames that lie outside
        # the sequence. That spares a padded copy of the input.
        wanted = torch.arange(0, frames, length)[:, None] + torch.arange(window) - taps // 2
        self.register_buffer("window_frames", wanted.clamp(0, frames - 1))
        self.rows, self.tiled_frames = len(wanted) * joints, len(wanted) * length
        self.signal = nn.Parameter((signal * (wanted == self.window_frames)[:, None]).to(weight))
        self.output = nn.Parameter(output.to(weight))
        weight = torch.tensordot(kernel, weight.double(), dims=1).to(weight)
        self.weight = nn.Parameter(weight.reshape(-1, self.inputs, 1, 1))
        self.bias = nn.Parameter(
            nn.functional.pad(affine.bias, (0, (self.products - 1) * self.outputs))
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.odd_frames:
            x = nn.functional.pad(x, (0, 0, 0, self.odd_frames))
        x = self.signal @ x.reshape(-1, self.frames, self.inputs)[:, self.window_frames]
        # A grouped convolution, because ONNX Runtime packs its weights once, where a batched
        # MatMul packs them on every run. Both transposes fuse into its own reordering.
        x = x.reshape(-1, 1, self.rows, self.products * self.inputs).permute(0, 3, 1, 2)
        x = nn.functional.conv2d(x, self.weight, self.bias, groups=self.products)
        x = self.output @ x.permute(0, 2, 3, 1).reshape(-1, self.products, self.outputs)
        x = x.reshape(-1, self.tiled_frames, self.outputs)
        return x[:, : self.frames] if self.tiled_frames > self.frames else x


class _Pointwise(nn.Module):
    """Mixes the channels of `x`, giving `[rows, outputs]`. Bias and product are one Gemm."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.inputs = weight.shape[1]
        self.weight = nn.Parameter(weight.squeeze(-1).T.contiguous())
        self.bias = nn.Parameter(bias.clone())

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x.reshape(-1, self.inputs), self.weight)


class _MixingMatrices(nn.Module):
    """Each subset's matrix, transposed so that it multiplies from the left: `[people, V, V]`."""

    def __init__(self, block: FoldedBlock) -> None:
        super().__init__()
        self.joints, self.terms = block.joints, block.similarity_terms
        weights, biases = (tensor.chunk(2 * SUBSETS) for tensor in block.embeddings)
        self.embeddings = nn.ModuleList(map(_Pointwise, weights, biases))
        self.graph = nn.Parameter(block.graph.transpose(1, 2).flatten(0, 1))
        self.gain = None if block.gain is None else nn.Parameter(block.gain)

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        embeddings = [embed(x).reshape(-1, self.joints, self.terms) for embed in self.embeddings]
        pairs = zip(embeddings[:SUBSETS], embeddings[SUBSETS:], strict=True)
        similarity = torch.cat([b @ a.transpose(1, 2) for a, b in pairs], dim=1)
        adaptive = similarity.softmax(-1) if self.gain is None else similarity.tanh() * self.gain
        return torch.split(adaptive + self.graph, [self.joints] * SUBSETS, dim=1)


class _GraphUnit(nn.Module):
    def __init__(self, block: FoldedBlock) -> None:
        super().__init__()
        self.frames, self.joints = block.frames, block.joints
        self.inputs, self.outputs = block.inputs, block.outputs
        self.matrices = _MixingMatrices(block)
        weight, bias = block.subsets
        self.weights = nn.ParameterList(
            part.T.contiguous() for part in weight.squeeze(-1).chunk(SUBSETS, dim=1)
        )
        if block.down is None:
            # Repeated for every frame, since a broadcast is quicker over long rows.
            self.down, self.bias = None, nn.Parameter(bias.repeat(self.frames))
        else:
            self.down = _Pointwise(block.down.weight, block.down.bias + bias)

    def forward(self, x: Tensor) -> Tensor:
        by_joint = x.reshape(-1, self.joints, self.frames * self.inputs)
        y = (by_joint + self.bias).reshape(-1, self.outputs) if self.down is None else self.down(x)
        for matrix, weight in zip(self.matrices(x), self.weights, strict=True):
            y = torch.addmm(y, (matrix @ by_joint).reshape(-1, self.inputs), weight)
        return torch.relu(y).reshape(-1, self.frames, self.outputs)


class _Block(nn.Module):
    def __init__(self, block: FoldedBlock) -> None:
        super().__init__()
        self.has_shortcut, self.stride = block.has_shortcut, block.stride
        self.output_shape = (-1, block.output_frames, block.outputs)
        self.graph = _GraphUnit(block)
        self.temporal = TiledTemporalConv(block.temporal, block.stride, block.frames, block.joints)
        self.residual = None if block.residual is None else _Pointwise(*block.residual)

    def forward(self, x: Tensor) -> Tensor:
        y = self.temporal(self.graph(x))
        if self.residual is not None:
            x = self.residual(x[:, :: self.stride]).reshape(self.output_shape)
        return torch.relu(y + x if self.has_shortcut else y)


class JointMajorStreams(nn.Module):
    """Normalised `[N, S, people, T, V, 3]` to pooled features `[N * people, S, width]`."""

    def __init__(self, streams: Sequence[Sequence[FoldedBlock]]) -> None:
        super().__init__()
        first, last = streams[0][0], streams[0][-1]
        self.input_shape = (-1, first.frames, first.inputs)
        self.output_shape = (-1, last.joints * last.output_frames, last.outputs)
        self.streams = nn.ModuleList(nn.Sequential(*map(_Block, blocks)) for blocks in streams)

    def forward(self, skeletons: Tensor) -> Tensor:
        skeletons = skeletons.transpose(3, 4)
        features = [
            blocks(skeletons[:, index].reshape(self.input_shape)).reshape(self.output_shape)
            for index, blocks in enumerate(self.streams)
        ]
        return torch.stack([stream.mean(dim=1) for stream in features], dim=1)
