"""Two ways to hold a clip's time axis, and 3D convolutions for each.

A feature map travels as a list of tensors, so that rewrites can be written once for both.

- For a CPU, the list has one 2D map per time step. ONNX Runtime has its fast blocked kernels for 2D
  only, and adds each tap's result inside the next tap's convolution.
- For a GPU, where every kernel launch counts, the list has one 3D map, which becomes 2D as soon as
  one time step is left.

Taps that could only see zero padding are dropped either way.
"""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import Target
from ..folded_conv import FoldedConv

Maps = list[Tensor]

# With fewer inputs to a group, a convolution costs little more than the addition that saves it.
_PAIRED_WIDTH = 16


class _PlaneConv(nn.Module):
    def __init__(self, conv: FoldedConv) -> None:
        super().__init__()
        self.stride, self.reach, self.taps = conv.stride[0], conv.padding[0], conv.time_taps()

    def forward(self, maps: Maps) -> Maps:
        return [
            reduce(
                torch.add,
                (
                    tap(maps[step])
                    for step, tap in enumerate(self.taps, centre - self.reach)
                    if 0 <= step < len(maps)
                ),
            )
            for centre in range(0, len(maps), self.stride)
        ]


class _PairedPlaneConv(nn.Module):
    """Three taps at stride 1 on an even number of planes, with five convolutions for every six.

    Neighbours u and v add b(u + v) + (c - b)v to the first output and b(u + v) + (a - b)u to the
    second, for taps a, b and c. Winograd's form saves more, but subtracts maps, which takes ONNX
    Runtime out of its blocked layout.
    """

    def __init__(self, conv: FoldedConv) -> None:
        super().__init__()
        a, b, c = conv.weight.unbind(2)
        self.shared = conv.time_tap(1)
        self.before, self.first, self.second, self.after = (
            FoldedConv(weight, None, conv.stride[1:], conv.groups)
            for weight in (a, c - b, a - b, c)
        )

    def forward(self, maps: Maps) -> Maps:
        outputs = []
        for step in range(0, len(maps), 2):
            u, v = maps[step : step + 2]
            shared = self.shared(u + v)
            first, second = self.first(v) + shared, self.second(u) + shared
            outputs.append(self.before(maps[step - 1]) + first if step else first)
            outputs.append(self.after(maps[step + 2]) + second if step + 2 < len(maps) else second)
        return outputs


class _WholeConv(nn.Module):
    def __init__(self, conv: FoldedConv, ends_time: bool = False) -> None:
        super().__init__()
        self.conv, self.ends_time = conv, ends_time

    def forward(self, maps: Maps) -> Maps:
        maps = [self.conv(x) for x in maps]
        return [without_time(x) for x in maps] if self.ends_time else maps


class TimeAxis:
    """The depth of a feature map and the form it has. A 2D network's maps have a depth of 1."""

    def __init__(self, depth: int, target: Target) -> None:
        self.depth, self.target = depth, target

    def halved(self) -> "TimeAxis":
        return TimeAxis((self.depth + 1) // 2, self.target)

    def after(self, conv: FoldedConv) -> "TimeAxis":
        return self.halved() if conv.stride[0] == 2 else self

    def lower(self, conv: FoldedConv) -> nn.Module:
        """`conv` as a module from maps on this axis to maps."""
        if len(conv.stride) == 2:
            return _WholeConv(conv)
        reach = conv.padding[0]
        if self.depth == 1:
            return _WholeConv(conv.time_tap(reach))
        if self.target == "cpu":
            pairs_up = reach == conv.stride[0] == 1 and self.depth % 2 == 0
            is_wide = conv.weight.shape[1] >= _PAIRED_WIDTH
            return _PairedPlaneConv(conv) if pairs_up and is_wide else _PlaneConv(conv)
        if self.depth > conv.stride[0]:
            return _WholeConv(conv)
        live = conv.weight[:, :, reach : reach + self.depth]
        padding = (0, *conv.padding[1:])
        return _WholeConv(FoldedConv(live, conv.bias, conv.stride, conv.groups, padding), True)

    def unfold(self, planes: Tensor, width: int, size_hw: tuple[int, ...]) -> Maps:
        """Maps from planes that are folded into channels."""
        if self.target == "gpu":
            return [planes.reshape(-1, self.depth, width, *size_hw).transpose(1, 2)]
        return list(torch.split(planes, [width] * self.depth, 1))

    def stack(self, frames: list[Tensor]) -> Maps:
        return frames if self.target == "cpu" else [torch.stack(frames, 2)]

    def every(self, step: int, maps: Maps) -> Maps:
        return maps[::step] if self.target == "cpu" or step == 1 else [maps[0][:, :, ::step]]

    def pool(self, maps: Maps) -> Maps:
        """The time part of the stem's max-pool."""
        if self.target == "gpu":
            return [functional.max_pool3d(maps[0], (3, 1, 1), (2, 1, 1), (1, 0, 0))]
        return [
            reduce(torch.maximum, maps[max(centre - 1, 0) : centre + 2])
            for centre in range(0, self.depth, 2)
        ]


def without_time(volume: Tensor) -> Tensor:
    # `squeeze` would be exported as an If node.
    return volume.reshape(-1, volume.shape[1], *volume.shape[3:])


def relu(maps: Maps) -> Maps:
    return [torch.relu(x) for x in maps]


def mean_over_time(maps: Maps) -> Tensor:
    if len(maps) > 1:
        return reduce(torch.add, maps) / len(maps)
    return maps[0].mean(2) if maps[0].dim() == 5 else maps[0]
