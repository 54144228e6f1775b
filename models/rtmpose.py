"""RTMPose (Jiang et al., 2023): a CSPNeXt backbone and a SimCC head, with MMPose's key names."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, cast

import torch
from torch import Tensor, nn

from .checkpoint import Tensors, count_children, out_channels
from .layers import Scale, conv_bn, named

BINS_PER_PIXEL = 2

Size = Literal["t", "s", "m", "l"]

_PRESETS: dict[Size, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "t": ((24, 48, 96, 192, 384), (1, 1, 1, 1)),
    "s": ((32, 64, 128, 256, 512), (1, 2, 2, 1)),
    "m": ((48, 96, 192, 384, 768), (2, 4, 4, 2)),
    "l": ((64, 128, 256, 512, 1024), (3, 6, 6, 3)),
}


@dataclass(frozen=True)
class RtmPoseConfig:
    widths: tuple[int, ...]
    """Output channels of the stem and of the four stages."""
    depths: tuple[int, ...]
    """Blocks in each stage."""
    joints: int = 17
    size_hw: tuple[int, int] = (256, 192)
    hidden: int = 256
    """Width of a joint's token in the head."""
    key_width: int = 128
    """Width of the head's attention queries and keys."""

    @classmethod
    def preset(
        cls, size: Size, joints: int = 17, size_hw: tuple[int, int] = (256, 192)
    ) -> RtmPoseConfig:
        return cls(*_PRESETS[size], joints, size_hw)

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> RtmPoseConfig:
        """Read the configuration from a state dict. A missing tensor raises `KeyError`."""
        rows = partial(out_channels, tensors)
        layers = ("stage1.1", "stage2.1", "stage3.1", "stage4.2")
        units = ("stem.2", "stage1.0", "stage2.0", "stage3.0", "stage4.0")
        return cls(
            widths=tuple(rows(f"backbone.{unit}.conv") for unit in units),
            depths=tuple(max(count_children(tensors, f"backbone.{x}.blocks"), 1) for x in layers),
            joints=rows("head.final_layer"),
            size_hw=(
                rows("head.cls_y") // BINS_PER_PIXEL,
                rows("head.cls_x") // BINS_PER_PIXEL,
            ),
            hidden=rows("head.mlp.1"),
            key_width=tensors["head.gau.gamma"].shape[-1],
        )

    @property
    def feature_hw(self) -> tuple[int, int]:
        """The size of the last map. The stem and each stage halve it once."""
        (height, width), stride = self.size_hw, 2 ** len(self.widths)
        return math.ceil(height / stride), math.ceil(width / stride)


class Unit(nn.Module):
    """Convolution, batch norm, SiLU."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
    ) -> None:
        super().__init__()
        self.conv, self.bn = conv_bn(2, inputs, outputs, kernel, stride, groups)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.silu(self.bn(self.conv(x)))


class CspBlock(nn.Module):
    def __init__(self, width: int, shortcut: bool) -> None:
        super().__init__()
        self.shortcut = shortcut
        self.conv1 = Unit(width, width, 3)
        self.conv2 = named(
            depthwise_conv=Unit(width, width, 5, groups=width), pointwise_conv=Unit(width, width, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv2(self.conv1(x))
        return y + x if self.shortcut else y


class ChannelGate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * nn.functional.hardsigmoid(self.fc(nn.functional.adaptive_avg_pool2d(x, 1)))


class CspLayer(nn.Module):
    def __init__(self, width: int, depth: int, shortcuts: bool) -> None:
        super().__init__()
        half = width // 2
        self.main_conv = Unit(width, half, 1)
        self.short_conv = Unit(width, half, 1)
        self.final_conv = Unit(2 * half, width, 1)
        self.blocks = nn.Sequential(*(CspBlock(half, shortcuts) for _ in range(depth)))
        self.attention = ChannelGate(2 * half)

    def forward(self, x: Tensor) -> Tensor:
        both = torch.cat([self.blocks(self.main_conv(x)), self.short_conv(x)], dim=1)
        return cast(Tensor, self.final_conv(self.attention(both)))


class PyramidPooling(nn.Module):
    KERNELS = (5, 9, 13)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = Unit(width, width // 2, 1)
        self.conv2 = Unit(width // 2 * (1 + len(self.KERNELS)), width, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        pools = [nn.functional.max_pool2d(x, size, 1, size // 2) for size in self.KERNELS]
        return cast(Tensor, self.conv2(torch.cat([x, *pools], dim=1)))


def _backbone(config: RtmPoseConfig) -> nn.Sequential:
    widths, half = config.widths, config.widths[0] // 2
    stages = named(
        stem=nn.Sequential(Unit(3, half, 3, 2), Unit(half, half, 3), Unit(half, widths[0], 3))
    )
    for number, depth in enumerate(config.depths, start=1):
        width, last = widths[number], number == len(config.depths)
        stage = nn.Sequential(
            Unit(widths[number - 1], width, 3, 2),
            *([PyramidPooling(width)] if last else []),
            CspLayer(width, depth, shortcuts=not last),
        )
        stages.add_module(f"stage{number}", stage)
    return stages


class ScaleNorm(nn.Module):
    """`g * x / max(rms(x), 1e-5)` over the last axis.

    Trained inputs reach the hundreds, whose squares overflow FP16. Dividing by the largest
    magnitude first keeps every square at or below 1, and cancels out of the result.
    """

    EPSILON = 1e-5
    # Any positive floor gives the same result; this one has a reciprocal that FP16 can hold.
    SMALLEST_PEAK = 1e-3

    def __init__(self) -> None:
        super().__init__()
        self.g = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        peak = x.detach().abs().amax(dim=-1, keepdim=True).clamp(min=self.SMALLEST_PEAK)
        x = x / peak
        rms = (x * x).mean(dim=-1, keepdim=True).sqrt()
        return x / torch.maximum(rms, self.EPSILON / peak) * self.g


class GatedAttention(nn.Module):
    """The gated attention unit, through which the joints see each other."""

    def __init__(self, hidden: int, key_width: int) -> None:
        super().__init__()
        self.split_widths = [2 * hidden, 2 * hidden, key_width]
        self.key_scale = key_width**-0.5
        self.gamma = nn.Parameter(torch.empty(2, key_width).uniform_())
        self.beta = nn.Parameter(torch.empty(2, key_width).uniform_())
        self.o = nn.Linear(2 * hidden, hidden, bias=False)
        self.uv = nn.Linear(hidden, sum(self.split_widths), bias=False)
        self.ln = ScaleNorm()
        self.res_scale = Scale(hidden)
        nn.init.xavier_uniform_(self.uv.weight)

    def forward(self, x: Tensor) -> Tensor:
        u, v, z = torch.split(nn.functional.silu(self.uv(self.ln(x))), self.split_widths, dim=-1)
        queries = z * self.gamma[0] + self.beta[0]
        keys = z * self.gamma[1] + self.beta[1]
        weights = torch.relu((queries * self.key_scale) @ keys.transpose(1, 2)).square()
        return cast(Tensor, self.res_scale(x) + self.o(u * (weights @ v)))


class RtmPoseHead(nn.Module):
    def __init__(self, config: RtmPoseConfig) -> None:
        super().__init__()
        height, width = config.size_hw
        self.final_layer = nn.Conv2d(config.widths[-1], config.joints, 7, padding=3)
        self.mlp = nn.Sequential(
            ScaleNorm(), nn.Linear(math.prod(config.feature_hw), config.hidden, bias=False)
        )
        self.gau = GatedAttention(config.hidden, config.key_width)
        self.cls_x = nn.Linear(config.hidden, width * BINS_PER_PIXEL, bias=False)
        self.cls_y = nn.Linear(config.hidden, height * BINS_PER_PIXEL, bias=False)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.gau(self.mlp(self.final_layer(features).flatten(2)))
        return self.cls_x(tokens), self.cls_y(tokens)


class RtmPose(nn.Module):
    """Normalised RGB crops `[N, 3, H, W]` to `simcc_x [N, K, 2W]` and `simcc_y [N, K, 2H]`."""

    def __init__(self, config: RtmPoseConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = _backbone(config)
        self.head = RtmPoseHead(config)

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        return cast(tuple[Tensor, Tensor], self.head(self.backbone(crops)))
