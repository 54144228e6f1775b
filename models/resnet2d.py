"""A 2D ResNet in torchvision's layout, optionally with TSM's temporal shift (Lin et al., 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .checkpoint import Tensors, count_children, holds, out_channels
from .layers import Projection2d, named

# One channel in this many looks a frame ahead, and as many look a frame back.
SHIFT_DIVISOR = 8
_EXPANSION = 4


@dataclass(frozen=True)
class ResNet2dConfig:
    """ResNet-18 by default. `width` is the stem's, and doubles with each later stage.

    With `shift_frames`, the batch is clips of that many consecutive frames, and each block's first
    convolution sees some channels of the neighbouring frames. `wraps_shifted` stores that
    convolution as TSM does, under `conv1.net`.
    """

    bottleneck: bool = False
    depths: tuple[int, ...] = (2, 2, 2, 2)
    width: int = 64
    in_channels: int = 3
    shift_frames: int = 0
    wraps_shifted: bool = False

    @property
    def stage_channels(self) -> tuple[int, ...]:
        first = self.width * (_EXPANSION if self.bottleneck else 1)
        return tuple(first << stage for stage in range(len(self.depths)))

    @classmethod
    def from_tensors(
        cls, tensors: Tensors, prefix: str = "", shift_frames: int = 0
    ) -> "ResNet2dConfig":
        """`prefix` is what precedes `conv1` in the keys, with its dot."""
        depths = (count_children(tensors, f"{prefix}layer{number}") for number in (1, 2, 3, 4))
        return cls(
            bottleneck=holds(tensors, f"{prefix}layer1.0.bn3"),
            depths=tuple(depths),
            width=out_channels(tensors, f"{prefix}conv1"),
            in_channels=tensors[f"{prefix}conv1.weight"].shape[1],
            shift_frames=shift_frames,
            wraps_shifted=holds(tensors, f"{prefix}layer1.0.conv1.net"),
        )


RESNET18 = ResNet2dConfig()
RESNET50 = ResNet2dConfig(bottleneck=True, depths=(3, 4, 6, 3))


def shift_clips(clips: Tensor, time_axis: int, channel_axis: int) -> Tensor:
    """Some channels take the next frame's values and some the last one's, or zeros at the ends."""
    channels, frames = int(clips.shape[channel_axis]), int(clips.shape[time_axis])
    fold = channels // SHIFT_DIVISOR
    ahead, behind, kept = clips.split([fold, fold, channels - 2 * fold], channel_axis)
    nothing = torch.zeros_like(ahead.narrow(time_axis, 0, 1))
    ahead = torch.cat([ahead.narrow(time_axis, 1, frames - 1), nothing], time_axis)
    behind = torch.cat([nothing, behind.narrow(time_axis, 0, frames - 1)], time_axis)
    return torch.cat([ahead, behind, kept], channel_axis)


def shift_in_time(x: Tensor, frames: int) -> Tensor:
    """Shifts [clips * frames, C, H, W] within each clip."""
    # Training keeps its channels last in memory. In a graph, the permutations would be real work.
    if x.is_contiguous(memory_format=torch.channels_last) and not torch.onnx.is_in_onnx_export():
        clips = x.permute(0, 2, 3, 1).unflatten(0, (-1, frames))
        return shift_clips(clips, 1, 4).flatten(0, 1).permute(0, 3, 1, 2)
    shape = [int(size) for size in x.shape[1:]]
    return shift_clips(x.reshape(-1, frames, *shape), 1, 2).reshape(-1, *shape)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    conv = (
        Projection2d(inputs, outputs, (stride, stride), bias=False)
        if kernel == 1 and stride > 1
        else nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    )
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


class ResNetBlock(nn.Module):
    """A basic block, or a bottleneck with its stride on the 3x3 convolution."""

    def __init__(self, config: ResNet2dConfig, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.shift_frames = config.shift_frames
        self.bottleneck = config.bottleneck
        inner = outputs // _EXPANSION if config.bottleneck else outputs
        first = _conv(inputs, inner, 1) if config.bottleneck else _conv(inputs, inner, 3, stride)
        self.conv1 = named(net=first) if config.wraps_shifted else first
        self.bn1 = nn.BatchNorm2d(inner)
        self.conv2 = _conv(inner, inner, 3, stride if config.bottleneck else 1)
        self.bn2 = nn.BatchNorm2d(inner)
        if config.bottleneck:
            self.conv3 = _conv(inner, outputs, 1)
            self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample = (
            nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
            if stride != 1 or inputs != outputs
            else None
        )

    def forward(self, x: Tensor) -> Tensor:
        y = shift_in_time(x, self.shift_frames) if self.shift_frames else x
        y = self.bn2(self.conv2(self.bn1(self.conv1(y)).relu_()))
        if self.bottleneck:
            y = self.bn3(self.conv3(y.relu_()))
        return torch.relu_(y + (x if self.downsample is None else self.downsample(x)))


class ResNet2d(nn.Module):
    """Frames [N, C, H, W] to maps at a 32nd of their size: `stem`, then `layer1` to `layer4`."""

    def __init__(self, config: ResNet2dConfig) -> None:
        super().__init__()
        self.config = config
        self.conv1 = _conv(config.in_channels, config.width, 7, 2)
        self.bn1 = nn.BatchNorm2d(config.width)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = map(self._stage, range(4))

    def _stage(self, index: int) -> nn.Sequential:
        config = self.config
        inputs, outputs = (config.width, *config.stage_channels)[index : index + 2]
        first = ResNetBlock(config, inputs, outputs, 2 if index else 1)
        rest = (ResNetBlock(config, outputs, outputs, 1) for _ in range(config.depths[index] - 1))
        return nn.Sequential(first, *rest)

    @property
    def stages(self) -> tuple[nn.Sequential, ...]:
        return self.layer1, self.layer2, self.layer3, self.layer4

    def stem(self, frames: Tensor) -> Tensor:
        pooled: Tensor = self.maxpool(self.bn1(self.conv1(frames)).relu_())
        return pooled

    def forward(self, frames: Tensor) -> Tensor:
        x = self.stem(frames)
        for stage in self.stages:
            x = stage(x)
        return x
