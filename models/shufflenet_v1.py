"""The first ShuffleNet (Zhang et al., 2018) in 3D (Köpüklü et al., 2019), a clip branch of YOWO."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from .shufflenet import shuffle, stem_3d
from .tensor_shapes import Tensors, count_children, out_channels


@dataclass(frozen=True)
class ShuffleNetV1Config:
    """The 2.0x network by default: the stem's width, then each stage's width and depth."""

    stem: int = 48
    widths: tuple[int, ...] = (480, 960, 1920)
    depths: tuple[int, ...] = (4, 8, 4)
    groups: int = 3

    @classmethod
    def from_tensors(cls, tensors: Tensors, root: str) -> "ShuffleNetV1Config":
        layers = [f"{root}.layer{number}" for number in (1, 2, 3)]
        widths = [out_channels(tensors, f"{root}.conv1.0")]
        for layer in layers:
            widths.append(widths[-1] + out_channels(tensors, f"{layer}.0.conv3"))
        group_width = tensors[f"{root}.layer1.0.conv3.weight"].shape[1]
        return cls(
            stem=widths[0],
            widths=tuple(widths[1:]),
            depths=tuple(count_children(tensors, layer) for layer in layers),
            groups=out_channels(tensors, f"{root}.layer1.0.conv2") // group_width,
        )


def halve_by_averaging(volume: Tensor) -> Tensor:
    """The published pool drops an odd last plane, and so fails on 8 frames. This one keeps it."""
    if volume.shape[2] % 2:
        volume = torch.cat([volume, volume[:, :, -1:]], 2)
    # PyTorch refuses a map smaller than the kernel, whatever the pool's own padding.
    return functional.avg_pool3d(functional.pad(volume, (1, 1, 1, 1)), (2, 3, 3), 2)


class GroupedUnit(nn.Module):
    """Stride 1 adds its branch to its input; stride 2 sets the branch beside the pooled input."""

    def __init__(self, inputs: int, outputs: int, stride: int, groups: int) -> None:
        super().__init__()
        self.stride, self.groups = stride, groups
        inner, added = outputs // 4, outputs - inputs if stride == 2 else outputs
        self.conv1 = nn.Conv3d(inputs, inner, 1, groups=groups, bias=False)
        self.bn1 = nn.BatchNorm3d(inner)
        self.conv2 = nn.Conv3d(inner, inner, 3, stride, 1, groups=inner, bias=False)
        self.bn2 = nn.BatchNorm3d(inner)
        self.conv3 = nn.Conv3d(inner, added, 1, groups=groups, bias=False)
        self.bn3 = nn.BatchNorm3d(added)

    def forward(self, x: Tensor) -> Tensor:
        branch = shuffle(torch.relu(self.bn1(self.conv1(x))), self.groups)
        branch = self.bn3(self.conv3(self.bn2(self.conv2(branch))))
        if self.stride == 2:
            return torch.relu(torch.cat([branch, halve_by_averaging(x)], 1))
        return torch.relu(branch + x)


class ShuffleNetV1(nn.Module):
    """A clip in; a map at stride 32 out, averaged over what is left of time."""

    def __init__(self, config: ShuffleNetV1Config) -> None:
        super().__init__()
        self.width = config.widths[-1]
        self.conv1 = stem_3d(config.stem)
        self.maxpool = nn.MaxPool3d(3, 2, 1)
        inputs = (config.stem, *config.widths[:-1])
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(
                GroupedUnit(before, width, 2, config.groups),
                *(GroupedUnit(width, width, 1, config.groups) for _ in range(depth - 1)),
            )
            for before, width, depth in zip(inputs, config.widths, config.depths, strict=True)
        )

    def forward(self, clip: Tensor) -> Tensor:
        volume: Tensor = self.layer3(self.layer2(self.layer1(self.maxpool(self.conv1(clip)))))
        return volume.mean(2)
