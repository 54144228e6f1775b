"""ShuffleNet, as a branch of YOWO and YOWOv2.

V2 (Ma et al., 2018) is here in 2D and 3D, and V1 (Zhang et al., 2018) in 3D. The 3D forms are those
of Köpüklü et al. (2019).
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from .checkpoint import Tensors, count_children, holds, out_channels
from .layers import conv_bn, stem_3d
from .yowov2_layers import BATCH_NORM_EPS_2D


@dataclass(frozen=True)
class ShuffleNetConfig:
    """The stem's width, then each stage's (even) width and number of units."""

    stem: int = 24
    widths: tuple[int, ...] = (116, 232, 464)
    depths: tuple[int, ...] = (4, 8, 4)
    # The width of a closing 1x1 convolution, which only the original YOWO's 3D network has.
    last: int | None = None

    @classmethod
    def from_tensors_2d(cls, tensors: Tensors, root: str) -> "ShuffleNetConfig":
        stages = [f"{root}.stage{number}" for number in (2, 3, 4)]
        return cls(
            stem=out_channels(tensors, f"{root}.conv1.0"),
            widths=tuple(2 * out_channels(tensors, f"{stage}.0.branch2.0") for stage in stages),
            depths=tuple(count_children(tensors, stage) for stage in stages),
        )

    @classmethod
    def from_tensors_3d(cls, tensors: Tensors, root: str) -> "ShuffleNetConfig":
        units, last = f"{root}.features", f"{root}.conv_last"
        count = count_children(tensors, units)
        firsts = [i for i in range(count) if holds(tensors, f"{units}.{i}.banch1")]
        if len(firsts) != 3:
            raise ValueError(f"{units} has {len(firsts)} ShuffleNetV2 stages; expected 3")
        return cls(
            stem=out_channels(tensors, f"{root}.conv1.0"),
            widths=tuple(2 * out_channels(tensors, f"{units}.{i}.banch2.0") for i in firsts),
            depths=tuple(end - start for start, end in pairwise([*firsts, count])),
            last=out_channels(tensors, f"{last}.0") if holds(tensors, last) else None,
        )


def shuffle(x: Tensor, groups: int) -> Tensor:
    """Deal out the channels of `groups` equal runs in turn."""
    # As constants: onnxsim folds the traced size of a strided 3D map to a wrong number.
    width, *extent = map(int, x.shape[1:])
    runs = x.reshape(-1, groups, width // groups, *extent)
    return runs.transpose(1, 2).reshape(-1, width, *extent)


class ShuffleUnit(nn.Module):
    """Stride 1 transforms half of the channels; stride 2 transforms all of them, twice over."""

    def __init__(self, dims: int, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.half_width = half = outputs // 2
        # The 3D checkpoints really spell it this way.
        self._branch = "branch" if dims == 2 else "banch"
        layers = partial(conv_bn, dims, eps=BATCH_NORM_EPS_2D) if dims == 2 else partial(conv_bn, 3)
        if stride == 2:
            side = nn.Sequential(
                *layers(inputs, inputs, 3, stride, groups=inputs),
                *layers(inputs, half),
                nn.ReLU(inplace=True),
            )
            self.add_module(f"{self._branch}1", side)
        main = nn.Sequential(
            *layers(inputs if stride == 2 else half, half),
            nn.ReLU(inplace=True),
            *layers(half, half, 3, stride, groups=half),
            *layers(half, half),
            nn.ReLU(inplace=True),
        )
        self.add_module(f"{self._branch}2", main)

    @property
    def side(self) -> nn.Module:
        return self.get_submodule(f"{self._branch}1")

    @property
    def main(self) -> nn.Module:
        return self.get_submodule(f"{self._branch}2")

    def forward(self, x: Tensor) -> Tensor:
        half = self.half_width
        if self.stride == 2:
            x = torch.cat([self.side(x), self.main(x)], 1)
        else:
            kept, changed = torch.split(x, [half, half], 1)
            x = torch.cat([kept, self.main(changed)], 1)
        return shuffle(x, 2)


def _stages(dims: int, config: ShuffleNetConfig) -> list[list[ShuffleUnit]]:
    inputs = (config.stem, *config.widths[:-1])
    return [
        [ShuffleUnit(dims, before, width, 2)]
        + [ShuffleUnit(dims, width, width, 1) for _ in range(depth - 1)]
        for before, width, depth in zip(inputs, config.widths, config.depths, strict=True)
    ]


class ShuffleNet2d(nn.Module):
    """An image in; the maps at strides 8, 16 and 32 out."""

    def __init__(self, config: ShuffleNetConfig) -> None:
        super().__init__()
        self.widths = config.widths
        stem = conv_bn(2, 3, config.stem, 3, 2, eps=BATCH_NORM_EPS_2D)
        self.conv1 = nn.Sequential(*stem, nn.ReLU(inplace=True))
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.stage2, self.stage3, self.stage4 = (nn.Sequential(*s) for s in _stages(2, config))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        c3 = self.stage2(self.maxpool(self.conv1(image)))
        c4 = self.stage3(c3)
        return c3, c4, self.stage4(c4)


class ShuffleNet3d(nn.Module):
    """A clip in; a map at stride 32 out, averaged over what is left of time."""

    def __init__(self, config: ShuffleNetConfig) -> None:
        super().__init__()
        self.width = config.last or config.widths[-1]
        self.conv1 = stem_3d(config.stem, nn.ReLU(inplace=True))
        self.maxpool = nn.MaxPool3d(3, 2, 1)
        self.features = nn.Sequential(*(unit for stage in _stages(3, config) for unit in stage))
        self.conv_last = nn.Sequential()
        if config.last:
            self.conv_last.extend([*conv_bn(3, config.widths[-1], config.last), nn.ReLU()])

    def forward(self, clip: Tensor) -> Tensor:
        volume: Tensor = self.conv_last(self.features(self.maxpool(self.conv1(clip))))
        return volume.mean(2)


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
        self.conv1, self.bn1 = conv_bn(3, inputs, inner, groups=groups)
        self.conv2, self.bn2 = conv_bn(3, inner, inner, 3, stride, groups=inner)
        self.conv3, self.bn3 = conv_bn(3, inner, added, groups=groups)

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
        self.conv1 = stem_3d(config.stem, nn.ReLU(inplace=True))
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
