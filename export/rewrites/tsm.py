"""TSM's backbone for a CPU: once its maps are small, every convolution is a matrix product.

The shift then no longer takes the maps out of ONNX Runtime's blocked layout and back in each block.

Those maps are [height, width, frames, channels]. With space outermost, each of Winograd's
transforms (Lavin and Gray, 2016) is one product with long rows. A 3x3 convolution then takes a
third to a fifth of its multiplications.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.resnet2d import ResNet2d, ResNetBlock, shift_clips
from ...models.tsm import snippet_features
from . import Target
from .folded_conv import FoldedConv, fold_all
from .toom_cook import transforms

# Transforms grow with the side of a map. They pay from this many channels to each pixel of it.
_CHANNELS_A_PIXEL = 2
# Longer tiles lose more than 1e-5 to rounding.
_TILES = range(2, 8)
# Fetching a matrix of weights takes about as long as multiplying this many rows by it.
_FETCH_ROWS = 24
# ONNX Runtime packs a single matrix of weights once, but a stack of them on every run. From this
# many channels, that costs more than taking the rows apart.
_SEPARATE_CHANNELS = 256


def rewrite_tsm(backbone: ResNet2d, size_hw: tuple[int, int], target: Target | None) -> nn.Module:
    """From frames to each snippet's features. A GPU takes the convolutions as they are."""
    return SpaceMajorTsm(backbone, size_hw) if target == "cpu" else _Published(backbone)


class _Published(nn.Module):
    def __init__(self, backbone: ResNet2d) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, frames: Tensor) -> Tensor:
        return snippet_features(self.backbone, frames)


def _reduced(size_hw: tuple[int, int], stride: int) -> tuple[int, int]:
    return math.ceil(size_hw[0] / stride), math.ceil(size_hw[1] / stride)


class _SpaceMajorBlock(nn.Module):
    def __init__(self, block: ResNetBlock, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.size_hw, self.frames, convs = size_hw, block.shift_frames, fold_all(block)
        self.channels = convs[0].weight.shape[1]
        self.skip = lower(convs.pop(), size_hw, self.frames) if block.downsample else nn.Identity()
        self.convs = nn.ModuleList()
        for conv in convs:
            self.convs.append(lower(conv, size_hw, self.frames))
            size_hw = _reduced(size_hw, conv.stride[0])

    def forward(self, x: Tensor) -> Tensor:
        y = shift_clips(x.reshape(-1, self.frames, self.channels), 1, 2)
        y = y.reshape(*self.size_hw, -1, self.channels)
        for index, conv in enumerate(self.convs):
            y = conv(y.relu() if index else y)
        return torch.relu(y + self.skip(x))


class SpaceMajorTsm(nn.Module):
    def __init__(self, backbone: ResNet2d, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.backbone, self.early, self.late = backbone, nn.Sequential(), nn.Sequential()
        size_hw = _reduced(size_hw, 4)
        for index, stage in enumerate(backbone.stages):
            for place, block in enumerate(stage):
                assert isinstance(block, ResNetBlock)
                given_hw, size_hw = size_hw, _reduced(size_hw, 2 if index and not place else 1)
                if block.conv2.in_channels >= _CHANNELS_A_PIXEL * max(size_hw):
                    self.late.append(_SpaceMajorBlock(block, given_hw))
                else:
                    self.early.append(block)
        self.area = math.prod(size_hw)

    def forward(self, frames: Tensor) -> Tensor:
        config = self.backbone.config
        x: Tensor = self.late(self.early(self.backbone.stem(frames)).permute(2, 3, 0, 1))
        x = x.reshape(self.area, -1, config.shift_frames, config.stage_channels[-1])
        return x.mean(0).mean(1)


def lower(conv: FoldedConv, size_hw: tuple[int, int], frames: int) -> nn.Module:
    """A dense 1x1 or 3x3 convolution of maps of `size_hw`, of which there are usually `frames`."""
    if conv.weight.shape[2:] == (3, 3) and conv.stride == (1, 1):
        return WinogradConv(conv, size_hw, frames)
    return PatchConv(conv, size_hw)


class PatchConv(nn.Module):
    """One product, with each output's patch of the input as a row."""

    def __init__(self, conv: FoldedConv, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.size_hw, self.stride, self.taps = size_hw, conv.stride[0], conv.weight.shape[2]
        self.weight = nn.Parameter(conv.weight.permute(0, 2, 3, 1).flatten(1))
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        (height, width), stride = self.size_hw, self.stride
        if self.taps > 1:
            x = functional.pad(x, (0, 0, 0, 0, 1, 1, 1, 1))
        if self.taps > 1 or stride > 1:
            rows = [x[top : top + height : stride] for top in range(self.taps)]
            lefts = range(self.taps)
            x = torch.cat(
                [row[:, left : left + width : stride] for row in rows for left in lefts], 3
            )
        outputs, inputs = map(int, self.weight.shape)
        y = functional.linear(x.reshape(-1, inputs), self.weight, self.bias)
        return y.reshape(math.ceil(height / stride), math.ceil(width / stride), -1, outputs)


class _Axis(nn.Module):
    """The transforms of all the tiles along one axis, as two matrices."""

    def __init__(self, size: int, tile: int) -> None:
        super().__init__()
        self.size, self.tiles = size, math.ceil(size / tile)
        signal, _, output = transforms(tile, taps=3)
        places = torch.arange(tile + 2)[:, None] + torch.arange(self.tiles) * tile - 1
        # The zero padding has no column.
        picks = (places[..., None] == torch.arange(size)).double()
        spread = torch.einsum("pw,wts->pts", signal, picks).flatten(0, 1)
        gather = torch.einsum("op,tu->topu", output, torch.eye(self.tiles).double())
        self.spread = nn.Parameter(spread.float().contiguous())
        self.gather = nn.Parameter(gather.reshape(-1, len(spread))[:size].float().contiguous())


class WinogradConv(nn.Module):
    def __init__(self, conv: FoldedConv, size_hw: tuple[int, int], frames: int) -> None:
        super().__init__()

        def cost(tile: int) -> int:
            rows = frames * math.prod(math.ceil(size / tile) for size in size_hw)
            return (tile + 2) ** 2 * (rows + _FETCH_ROWS)

        tile = min(_TILES, key=cost)
        self.points, self.outputs, self.inputs = tile + 2, *conv.weight.shape[:2]
        self.rows, self.columns = (_Axis(size, tile) for size in size_hw)
        kernel = transforms(tile, taps=3).kernel
        weight = torch.kron(kernel.contiguous(), kernel.contiguous()).float()
        weight = weight @ conv.weight.permute(2, 3, 1, 0).reshape(9, -1)
        weight = weight.view(-1, self.inputs, self.outputs)
        separate = self.inputs >= _SEPARATE_CHANNELS
        self.weights = nn.ParameterList([each.clone() for each in weight] if separate else [weight])
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        rows, columns, points = self.rows, self.columns, self.points
        x = rows.spread @ x.reshape(rows.size, -1)
        x = columns.spread @ x.reshape(points * rows.tiles, columns.size, -1)
        x = x.reshape(points, rows.tiles, points, -1).transpose(1, 2)
        x = x.reshape(points * points, -1, self.inputs)
        if len(self.weights) == 1:
            x = x @ self.weights[0]
        else:
            parts = torch.split(x, [1] * len(self.weights))
            x = torch.cat([part @ weight for part, weight in zip(parts, self.weights, strict=True)])
        x = x.reshape(points, points, rows.tiles, -1).transpose(1, 2)
        x = columns.gather @ x.reshape(points * rows.tiles, points * columns.tiles, -1)
        x = rows.gather @ x.reshape(points * rows.tiles, -1)
        x = x.reshape(rows.size, columns.size, -1, self.outputs)
        return x if self.bias is None else x + self.bias
