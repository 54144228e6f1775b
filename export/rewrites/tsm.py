"""TSM's backbone for a CPU: once its maps are small, every convolution is a matrix product.

The shift then no longer takes the maps out of ONNX Runtime's blocked layout and back in each block.
"""

import math

import torch
from torch import Tensor, nn

from ...models.resnet2d import Block, ResNet2d, shift_clips
from ...models.tsm import snippet_features
from . import Target
from .folded_conv import fold_all
from .space_major import lower

# Transforms grow with the side of a map. They pay from this many channels to each pixel of it.
_CHANNELS_A_PIXEL = 2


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
    def __init__(self, block: Block, size_hw: tuple[int, int]) -> None:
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
                assert isinstance(block, Block)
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
