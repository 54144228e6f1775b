"""The ELAN image trunks of YOWOv2 tiny, medium and large, after YOLOv7 (Wang et al., 2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .yowov2_layers import Down, UnitStyle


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
