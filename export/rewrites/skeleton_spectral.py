"""A convolution along time, computed as products of short Fourier transforms.

Nine taps cost nine channel-mixing products a frame; in the frequency domain they cost about two.
Each complex product takes three real ones (Gauss's trick). Unlike Toom-Cook's, the transforms
are well conditioned at any tile length, so the rounding error stays that of the direct sum.
"""

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from .skeleton_folding import Affine

# Fetching a weight from memory takes about as long as this many multiply-adds.
_WEIGHT_FETCH_COST = 16


class _Tiling(NamedTuple):
    tiles: int
    length: int
    """Output frames of a tile."""
    period: int
    """Length of the transform."""


def _choose_tiling(frames: int, taps: int, inputs: int, outputs: int, joints: int) -> _Tiling:
    """Long tiles need fewer products a frame, but larger transforms and more weights."""

    def tiling(tiles: int) -> _Tiling:
        length = math.ceil(frames / tiles)
        # A lone tile wraps around, so that one run of zeros pads both of its ends.
        return _Tiling(tiles, length, length + (taps // 2 if tiles == 1 else taps - 1))

    def cost(option: _Tiling) -> int:
        products = (3 * option.period - 1) // 2
        transforms = min(option.period, frames) * inputs + option.length * outputs
        arithmetic = option.tiles * joints * (transforms + inputs * outputs)
        return products * (arithmetic + _WEIGHT_FETCH_COST * inputs * outputs)

    return min(map(tiling, range(1, frames + 1)), key=cost)


def _transforms(period: int, taps: int, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Matrices such that `output @ ((kernel @ g) * (signal @ x))` correlates x with g, circularly.

    The first product is the constant component, which `output` passes with a gain of one.
    """
    signal, kernel, output = [], [], []
    for frequency in range(period // 2 + 1):
        angles = (
            torch.arange(max(period, taps), dtype=torch.float64) * frequency * math.tau / period
        )
        cos, sin = angles.cos(), angles.sin()
        if 2 * frequency % period == 0:
            signal += [cos / period]
            kernel += [cos]
            output += [cos]
        else:
            signal += [(cos - sin) / period, sin / period, cos / period]
            kernel += [cos, cos + sin, sin - cos]
            output += [2 * (cos - sin), 2 * cos, -2 * sin]
    return (
        torch.stack(signal)[:, :period],
        torch.stack(kernel)[:, :taps],
        torch.stack(output)[:, :length].T,
    )


class SpectralConv(nn.Module):
    """A zero-padded convolution of stride 1 or 2 on `[people * joints, frames, channels]`."""

    window_frames: Tensor

    def __init__(self, affine: Affine, stride: int, frames: int, joints: int) -> None:
        super().__init__()
        # A strided convolution is an unstrided one over groups of frames, their channels joined.
        weight = nn.functional.pad(affine.weight, (0, -affine.weight.shape[-1] % stride))
        weight = weight.unflatten(-1, (-1, stride)).permute(2, 0, 3, 1).flatten(2)
        taps, self.outputs, self.inputs = weight.shape
        self.stride, self.odd_frames, self.joints = stride, -frames % stride, joints
        self.frames = frames = math.ceil(frames / stride)
        self.tiling = _choose_tiling(frames, taps, self.inputs, self.outputs, joints)
        tiles, length, period = self.tiling
        signal, kernel, output = _transforms(period, taps, length)
        self.products = len(signal)

        # Windows are moved to lie inside the sequence, and each gets its own transform, with
        # zeros for the frames it should not see. That spares a padded copy of the input.
        window = min(period, frames)
        starts = torch.arange(tiles)[:, None] * length - taps // 2
        window_frames = starts.clamp(0, frames - window) + torch.arange(window)
        offsets = window_frames - starts
        seen = (offsets >= 0) & (offsets < period)
        self.register_buffer("window_frames", window_frames)
        self.signal = nn.Parameter((signal[:, offsets % period] * seen).transpose(0, 1).to(weight))
        self.output = nn.Parameter(output.to(weight))
        spectrum = torch.tensordot(kernel, weight.double(), dims=1).to(weight)
        self.weight = nn.Parameter(spectrum.reshape(-1, self.inputs, 1, 1))
        self.bias = nn.Parameter(
            nn.functional.pad(affine.bias, (0, (self.products - 1) * self.outputs))
        )

    def forward(self, x: Tensor) -> Tensor:
        tiles, length, _ = self.tiling
        if self.odd_frames:
            x = nn.functional.pad(x, (0, 0, 0, self.odd_frames))
        if self.stride > 1:
            x = x.reshape(-1, self.frames, self.inputs)
        spectra = self.signal @ (x[:, self.window_frames] if tiles > 1 else x)
        # A grouped convolution, because ONNX Runtime packs its weights once, where a batched
        # MatMul packs them on every run. It fuses both transposes into its own reordering.
        spectra = spectra.reshape(1, 1, -1, self.products * self.inputs).permute(0, 3, 1, 2)
        spectra = nn.functional.conv2d(spectra, self.weight, self.bias, groups=self.products)
        spectra = spectra.permute(0, 2, 3, 1).reshape(-1, self.products, self.outputs)
        y = (self.output @ spectra).reshape(-1, tiles * length, self.outputs)
        return cast(Tensor, y[:, : self.frames] if tiles * length > self.frames else y)
