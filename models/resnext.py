"""The 3D ResNet and ResNeXt of Hara et al. (2018): clip branches of YOWO and of YOWOv2 large."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from .checkpoint import Tensors, count_children, holds, out_channels
from .layers import Projection3d, conv_bn


@dataclass(frozen=True)
class ResNeXtConfig:
    """ResNeXt-101 by default, and a ResNet with one group.

    `widths` are the four layers' inner ones, and outputs have `expansion` times that. An expansion
    of 1 stands for the two-convolution blocks of ResNet-18.
    """

    stem: int = 64
    widths: tuple[int, ...] = (128, 256, 512, 1024)
    depths: tuple[int, ...] = (3, 4, 23, 3)
    groups: int = 32
    expansion: int = 2

    @classmethod
    def from_tensors(cls, tensors: Tensors, root: str) -> "ResNeXtConfig":
        layers = [f"{root}.layer{number}" for number in (1, 2, 3, 4)]
        first = f"{root}.layer1.0"
        width, group_width = tensors[f"{first}.conv2.weight"].shape[:2]
        closing = "conv3" if holds(tensors, f"{first}.bn3") else "conv2"
        return cls(
            stem=out_channels(tensors, f"{root}.conv1"),
            widths=tuple(out_channels(tensors, f"{layer}.0.conv1") for layer in layers),
            depths=tuple(count_children(tensors, layer) for layer in layers),
            groups=width // group_width,
            expansion=out_channels(tensors, f"{first}.{closing}") // width,
        )


class BasicBlock(nn.Module):
    """Its shortcut has no weights: it skips elements, and appends channels of zeros."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.stride, self.added = stride, width - inputs
        self.conv1, self.bn1 = conv_bn(3, inputs, width, 3, stride)
        self.conv2, self.bn2 = conv_bn(3, width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x)))))
        if self.stride == 2:
            x = x[:, :, ::2, ::2, ::2]
        if self.added:
            x = functional.pad(x, (0, 0, 0, 0, 0, 0, 0, self.added))
        return torch.relu(branch + x)


class Bottleneck(nn.Module):
    def __init__(
        self, inputs: int, width: int, outputs: int, groups: int, stride: int, project: bool
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv_bn(3, inputs, width)
        self.conv2, self.bn2 = conv_bn(3, width, width, 3, stride, groups)
        self.conv3, self.bn3 = conv_bn(3, width, outputs)
        self.downsample = nn.Sequential()
        if project:
            self.downsample.append(Projection3d(inputs, outputs, stride))
            self.downsample.append(nn.BatchNorm3d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        branch = torch.relu(self.bn1(self.conv1(x)))
        branch = torch.relu(self.bn2(self.conv2(branch)))
        return torch.relu(self.bn3(self.conv3(branch)) + self.downsample(x))


class ResNeXt3d(nn.Module):
    """A clip in; a map at stride 32 out, averaged over what is left of time."""

    def __init__(self, config: ResNeXtConfig) -> None:
        super().__init__()
        self.width = config.expansion * config.widths[-1]
        self.conv1 = nn.Conv3d(3, config.stem, 7, (1, 2, 2), 3, bias=False)
        self.bn1 = nn.BatchNorm3d(config.stem)
        self.maxpool = nn.MaxPool3d(3, 2, 1)
        layers, inputs = [], config.stem
        for width, depth, stride in zip(config.widths, config.depths, (1, 2, 2, 2), strict=True):
            layer, outputs = nn.Sequential(), config.expansion * width
            for index in range(depth):
                step = 1 if index else stride
                layer.append(
                    BasicBlock(inputs, width, step)
                    if config.expansion == 1
                    else Bottleneck(inputs, width, outputs, config.groups, step, not index)
                )
                inputs = outputs
            layers.append(layer)
        self.layer1, self.layer2, self.layer3, self.layer4 = layers

    def forward(self, clip: Tensor) -> Tensor:
        x = self.maxpool(torch.relu(self.bn1(self.conv1(clip))))
        volume: Tensor = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return volume.mean(2)
