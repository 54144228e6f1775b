"""YOWOv2's image branch: a trunk, a pooling neck, a feature pyramid and decoupled features.

The ELAN trunks of tiny, medium and large are after YOLOv7 (Wang et al., 2022).
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .shufflenet import ShuffleNet2d, ShuffleNetConfig
from .yowov2_layers import CrossStagePooling, Down, Sppf, UnitStyle, plain_unit


@dataclass(frozen=True)
class ElanConfig:
    """The tiny or the large trunk. Every width is a multiple of `stem`."""

    large: bool
    stem: int = 32


class ElanBlock(nn.Module):
    def __init__(self, unit: UnitStyle, inputs: int, width: int, outputs: int, depth: int) -> None:
        super().__init__()
        self.cv1 = unit(inputs, width)
        self.cv2 = unit(inputs, width)
        self.cv3 = nn.Sequential(*(unit(width, width, 3) for _ in range(depth)))
        self.cv4 = nn.Sequential(*(unit(width, width, 3) for _ in range(depth)))
        # SiLU even in the tiny trunk, whose other units are leaky.
        self.out = UnitStyle(silu=True)(4 * width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.cv1(x), self.cv2(x)
        c = self.cv3(b)
        y: Tensor = self.out(torch.cat([a, b, c, self.cv4(c)], 1))
        return y


def _tiny_layers(stem: int) -> list[nn.Module]:
    unit = UnitStyle(silu=False)
    return [
        unit(3, stem, 3, 2),
        nn.Sequential(unit(stem, 2 * stem, 3, 2), ElanBlock(unit, 2 * stem, stem, 2 * stem, 1)),
        *(
            nn.Sequential(nn.MaxPool2d(2, 2), ElanBlock(unit, inputs, inputs // 2, 2 * inputs, 1))
            for inputs in (2 * stem, 4 * stem, 8 * stem)
        ),
    ]


def _large_layers(stem: int) -> list[nn.Module]:
    unit = UnitStyle(silu=True)

    def layer(inputs: int, width: int, outputs: int) -> nn.Module:
        return nn.Sequential(Down(unit, inputs, inputs), ElanBlock(unit, inputs, width, outputs, 2))

    return [
        nn.Sequential(unit(3, stem, 3), unit(stem, 2 * stem, 3, 2), unit(2 * stem, 2 * stem, 3)),
        nn.Sequential(
            unit(2 * stem, 4 * stem, 3, 2), ElanBlock(unit, 4 * stem, 2 * stem, 8 * stem, 2)
        ),
        layer(8 * stem, 4 * stem, 16 * stem),
        layer(16 * stem, 8 * stem, 32 * stem),
        layer(32 * stem, 8 * stem, 32 * stem),
    ]


class ElanNet(nn.Module):
    """An image in; the maps at strides 8, 16 and 32 out."""

    def __init__(self, config: ElanConfig) -> None:
        super().__init__()
        self.widths = tuple(n * config.stem for n in ((16, 32, 32) if config.large else (4, 8, 16)))
        layers = _large_layers(config.stem) if config.large else _tiny_layers(config.stem)
        self.layer_1, self.layer_2, self.layer_3, self.layer_4, self.layer_5 = layers

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        c3 = self.layer_3(self.layer_2(self.layer_1(image)))
        c4 = self.layer_4(c3)
        return c3, c4, self.layer_5(c4)


def unit_style(trunk: ShuffleNetConfig | ElanConfig) -> UnitStyle:
    """The trunk decides the activation of all that follows it, and whether 3x3s are separable."""
    if isinstance(trunk, ShuffleNetConfig):
        return UnitStyle(silu=False, separable=True)
    return UnitStyle(silu=trunk.large)


class PyramidBlock(nn.Module):
    """An ELAN block that keeps every step of its chain."""

    def __init__(self, unit: UnitStyle, inputs: int, outputs: int, large: bool) -> None:
        super().__init__()
        width, links = (inputs // 2, 4) if large else (inputs // 4, 2)
        link = inputs // 4
        self.cv1 = unit(inputs, width)
        self.cv2 = unit(inputs, width)
        self.cv3 = nn.ModuleList(unit(link if i else width, link, 3) for i in range(links))
        self.out = unit(2 * width + links * link, outputs)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.cv1(x), self.cv2(x)]
        for link in self.cv3:
            maps.append(link(maps[-1]))
        y: Tensor = self.out(torch.cat(maps, 1))
        return y


class FeaturePyramid(nn.Module):
    def __init__(
        self, unit: UnitStyle, inputs: tuple[int, ...], width: int, outputs: int, large: bool
    ) -> None:
        super().__init__()

        def halve(channels: int) -> nn.Module:
            if unit.separable:
                return nn.Sequential(nn.MaxPool2d(2, 2), unit(channels, 2 * channels))
            if large:
                return Down(unit, channels, 2 * channels)
            return unit(channels, 2 * channels, 3, 2)

        c3, c4, c5 = inputs
        self.upsample = nn.Upsample(scale_factor=2)
        self.cv1 = unit(c5, 2 * width)
        self.cv2 = unit(c4, 2 * width)
        self.head_elan_1 = PyramidBlock(unit, 4 * width, 2 * width, large)
        self.cv3 = unit(2 * width, width)
        self.cv4 = unit(c3, width)
        self.head_elan_2 = PyramidBlock(unit, 2 * width, width, large)
        self.mp1 = halve(width)
        self.head_elan_3 = PyramidBlock(unit, 4 * width, 2 * width, large)
        self.mp2 = halve(2 * width)
        self.head_elan_4 = PyramidBlock(unit, 4 * width + c5, 4 * width, large)
        self.head_conv_1 = unit(width, 2 * width, 3)
        self.head_conv_2 = unit(2 * width, 4 * width, 3)
        self.head_conv_3 = unit(4 * width, 8 * width, 3)
        self.out_layers = nn.ModuleList(unit(n * width, outputs) for n in (2, 4, 8))

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        top = self.head_elan_1(torch.cat([self.upsample(self.cv1(c5)), self.cv2(c4)], 1))
        p3 = self.head_elan_2(torch.cat([self.upsample(self.cv3(top)), self.cv4(c3)], 1))
        p4 = self.head_elan_3(torch.cat([self.mp1(p3), top], 1))
        p5 = self.head_elan_4(torch.cat([self.mp2(p4), c5], 1))
        levels = self.head_conv_1(p3), self.head_conv_2(p4), self.head_conv_3(p5)
        return [layer(level) for layer, level in zip(self.out_layers, levels, strict=True)]


class ImageBranch(nn.Module):
    """The key frame in; class features and box features at strides 8, 16 and 32 out."""

    def __init__(
        self, trunk: ShuffleNetConfig | ElanConfig, pyramid_width: int, feature_width: int
    ) -> None:
        super().__init__()
        unit = unit_style(trunk)
        self.backbone = ElanNet(trunk) if isinstance(trunk, ElanConfig) else ShuffleNet2d(trunk)
        c3, c4, c5 = self.backbone.widths
        half = c5 // 2
        self.neck = (
            CrossStagePooling(unit, c5)
            if isinstance(trunk, ElanConfig)
            else Sppf(plain_unit(nn.Conv2d(c5, half, 1)), plain_unit(nn.Conv2d(4 * half, half, 1)))
        )
        large = isinstance(trunk, ElanConfig) and trunk.large
        self.fpn = FeaturePyramid(unit, (c3, c4, half), pyramid_width, feature_width, large)
        self.non_shared_heads = nn.ModuleList(
            nn.ModuleDict(
                {
                    name: unit.pair(feature_width, feature_width)
                    for name in ("cls_feats", "reg_feats")
                }
            )
            for _ in range(3)
        )

    def forward(self, image: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        c3, c4, c5 = self.backbone(image)
        pairs = list(zip(self.non_shared_heads, self.fpn(c3, c4, self.neck(c5)), strict=True))
        return (
            [head.get_submodule("cls_feats")(level) for head, level in pairs],
            [head.get_submodule("reg_feats")(level) for head, level in pairs],
        )
