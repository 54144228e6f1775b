"""The building blocks of YOWOv2's 2D layers. Attribute names are those of the checkpoints."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .layers import conv_bn, named

BATCH_NORM_EPS_2D = 1e-3


def plain_unit(*layers: nn.Module) -> nn.Module:
    return named(convs=nn.Sequential(*layers))


@dataclass(frozen=True)
class UnitStyle:
    """Makes convolution, batch norm and activation units in one variant's manner."""

    silu: bool
    separable: bool = False

    def __call__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
        if self.separable and kernel > 1:
            depthwise = self._layers(inputs, inputs, kernel, stride, groups=inputs)
            return plain_unit(*depthwise, *self._layers(inputs, outputs, 1, 1))
        return plain_unit(*self._layers(inputs, outputs, kernel, stride))

    def pair(self, inputs: int, outputs: int) -> nn.Sequential:
        """Two 3x3 units in a row."""
        return nn.Sequential(self(inputs, outputs, 3), self(outputs, outputs, 3))

    def _layers(
        self, inputs: int, outputs: int, kernel: int, stride: int, groups: int = 1
    ) -> list[nn.Module]:
        activation = nn.SiLU(inplace=True) if self.silu else nn.LeakyReLU(0.1, inplace=True)
        return [*conv_bn(2, inputs, outputs, kernel, stride, groups, BATCH_NORM_EPS_2D), activation]


class Down(nn.Module):
    """Halves the size by pooling and by a strided convolution, side by side."""

    def __init__(self, unit: UnitStyle, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.pool = nn.MaxPool2d(2, 2)
        self.cv1 = unit(inputs, half)
        self.cv2 = nn.Sequential(unit(inputs, half), unit(half, half, 3, 2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.cv1(self.pool(x)), self.cv2(x)], 1)


class Sppf(nn.Module):
    """Fast spatial pyramid pooling: the map beside its maxima over 5, 9 and 13 cells."""

    def __init__(self, cv1: nn.Module, cv2: nn.Module) -> None:
        super().__init__()
        self.cv1, self.cv2 = cv1, cv2
        self.pool = nn.MaxPool2d(5, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.cv1(x)]
        for _ in range(3):
            maps.append(self.pool(maps[-1]))
        y: Tensor = self.cv2(torch.cat(maps, 1))
        return y


class CrossStagePooling(nn.Module):
    """The neck of the ELAN variants: pyramid pooling on one of two paths."""

    def __init__(self, unit: UnitStyle, inputs: int) -> None:
        super().__init__()
        half = inputs // 2
        self.cv1 = unit(inputs, half)
        self.cv2 = unit(inputs, half)
        self.m = nn.Sequential(
            unit(half, half, 3),
            Sppf(unit(half, half), unit(4 * half, half)),
            unit(half, half, 3),
        )
        self.cv3 = unit(2 * half, half)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.cv3(torch.cat([self.cv1(x), self.m(self.cv2(x))], 1))
        return y
