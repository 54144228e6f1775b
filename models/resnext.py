"""The 3D ResNeXt of Hara et al. (2018), the clip branch of YOWO and of YOWOv2 large."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .tensor_shapes import Tensors, count_children, out_channels


@dataclass(frozen=True)
class ResNeXtConfig:
    """ResNeXt-101 by default. `widths` are the four layers' inner ones; outputs have twice that."""

    stem: int = 64
    widths: tuple[int, ...] = (128, 256, 512, 1024)
    depths: tuple[int, ...] = (3, 4, 23, 3)
    groups: int = 32

    @classmethod
    def from_tensors(cls, tensors: Tensors, root: str) -> "ResNeXtConfig":
        layers = [f"{root}.layer{number}" for number in (1, 2, 3, 4)]
        width, group_width = tensors[f"{root}.layer1.0.conv2.weight"].shape[:2]
        return cls(
            stem=out_channels(tensors, f"{root}.conv1"),
            widths=tuple(out_channels(tensors, f"{layer}.0.conv1") for layer in layers),
            depths=tuple(count_children(tensors, layer) for layer in layers),
            groups=width // group_width,
        )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, groups: int, stride: int, project: bool) -> None:
        super().__init__()
        self.conv1 = nn.Conv3d(inputs, width, 1, bias=False)
        self.bn1 = nn.BatchNorm3d(width)
        self.conv2 = nn.Conv3d(width, width, 3, stride, 1, groups=groups, bias=False)
        self.bn2 = nn.BatchNorm3d(width)
        self.conv3 = nn.Conv3d(width, 2 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm3d(2 * width)
        self.downsample = nn.Sequential()
        if project:
            self.downsample.append(nn.Conv3d(inputs, 2 * width, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm3d(2 * width))

    def forward(self, x: Tensor) -> Tensor:
        branch = torch.relu(self.bn1(self.conv1(x)))
        branch = torch.relu(self.bn2(self.conv2(branch)))
        return torch.relu(self.bn3(self.conv3(branch)) + self.downsample(x))


class ResNeXt3d(nn.Module):
    """A clip in; a map at stride 32 out, averaged over what is left of time."""

    def __init__(self, config: ResNeXtConfig) -> None:
        super().__init__()
        self.width = 2 * config.widths[-1]
        self.conv1 = nn.Conv3d(3, config.stem, 7, (1, 2, 2), 3, bias=False)
        self.bn1 = nn.BatchNorm3d(config.stem)
        self.maxpool = nn.MaxPool3d(3, 2, 1)
        layers, inputs = [], config.stem
        for width, depth, stride in zip(config.widths, config.depths, (1, 2, 2, 2), strict=True):
            first = Bottleneck(inputs, width, config.groups, stride, project=True)
            inputs = 2 * width
            rest = (Bottleneck(inputs, width, config.groups, 1, False) for _ in range(depth - 1))
            layers.append(nn.Sequential(first, *rest))
        self.layer1, self.layer2, self.layer3, self.layer4 = layers

    def forward(self, clip: Tensor) -> Tensor:
        x = self.maxpool(torch.relu(self.bn1(self.conv1(clip))))
        volume: Tensor = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return volume.mean(2)
