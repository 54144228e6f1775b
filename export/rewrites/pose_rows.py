"""A 3x3 unit by Toom-Cook down its rows: four output rows from six 1x3 convolutions, not twelve.

Transforming the columns as well is barely faster in ONNX Runtime, and doubles the weights again.
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ...models.rtmpose import Unit
from .toom_cook import transforms

# With fewer channels, the transforms cost more than they save.
NARROWEST = 48
_TILE_ROWS = 4


class TiledRowsUnit(nn.Module):
    """Replaces a 3x3 unit of stride 1 whose input and output are both `[N, C, *size_hw]`."""

    window_rows: Tensor

    def __init__(self, unit: Unit, size_hw: tuple[int, int]) -> None:
        super().__init__()
        conv = fuse_conv_bn_eval(unit.conv, unit.bn)
        weight, bias = conv.weight.detach(), cast(Tensor, conv.bias).detach()
        self.channels, (self.height, self.width) = len(weight), size_hw
        self.tiles = math.ceil(self.height / _TILE_ROWS)
        signal, kernel, output = transforms(_TILE_ROWS, taps=3)
        self.products, self.window = signal.shape
        rows = torch.arange(self.window)[:, None] + torch.arange(self.tiles) * _TILE_ROWS
        self.register_buffer("window_rows", rows)
        self.signal, self.output = nn.Parameter(signal.to(weight)), nn.Parameter(output.to(weight))
        weight = torch.einsum("pr,oirc->poic", kernel, weight.double()).to(weight)
        self.weight = nn.Parameter(weight.reshape(-1, self.channels, 1, 3))
        self.bias = nn.Parameter(nn.functional.pad(bias, (0, (self.products - 1) * self.channels)))

    def forward(self, x: Tensor) -> Tensor:
        channels, tiles, width = self.channels, self.tiles, self.width
        spare_rows = tiles * _TILE_ROWS - self.height
        x = nn.functional.pad(x, (0, 0, 1, 1 + spare_rows))[:, :, self.window_rows]
        x = self.signal @ x.transpose(1, 2).reshape(-1, self.window, channels * tiles * width)
        x = x.reshape(-1, self.products * channels, tiles, width)
        x = nn.functional.conv2d(x, self.weight, self.bias, padding=(0, 1), groups=self.products)
        x = self.output @ x.reshape(-1, self.products, channels * tiles * width)
        x = x.reshape(-1, _TILE_ROWS, channels * tiles, width).transpose(1, 2)
        x = x.reshape(-1, channels, tiles * _TILE_ROWS, width)
        return nn.functional.silu(x[:, :, : self.height] if spare_rows else x)
