"""2s-AGCN's temporal convolution by Toom-Cook: two to three products a frame instead of nine."""

import math

import torch
from torch import Tensor, nn

from ..toom_cook import count_products, transforms
from .folding import Affine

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
