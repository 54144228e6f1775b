"""The first ShuffleNet's units on either form of the time axis.

Their shuffle lies between two grouped convolutions, so no weight can absorb it. It does commute
with the depthwise convolution, after which a strided unit has an eighth as much to move.
"""

import torch
from torch import nn
from torch.nn import functional

from ....models.shufflenet import shuffle
from ....models.shufflenet_v1 import GroupedUnit, ShuffleNetV1, halve_by_averaging
from ..folded_conv import fold_all
from .time_axis import Maps, TimeAxis, relu, without_time


class _Unit(nn.Module):
    def __init__(self, unit: GroupedUnit, time: TimeAxis) -> None:
        super().__init__()
        self.groups, self.strided = unit.groups, unit.stride == 2
        reduce, depthwise, expand = fold_all(unit)
        shuffled = shuffle(torch.arange(depthwise.groups)[None], unit.groups)[0]
        self.time_after = time.after(depthwise)
        self.reduce = time.lower(reduce)
        self.depthwise = time.lower(depthwise.with_outputs(shuffled.argsort().tolist()))
        self.expand = self.time_after.lower(expand)

    def forward(self, maps: Maps) -> Maps:
        inner = self.depthwise(relu(self.reduce(maps)))
        branch = self.expand([shuffle(x, self.groups) for x in inner])
        if self.strided:
            pairs = zip(relu(branch), self._averaged(maps), strict=True)
            # The input is rectified already, and so is its average.
            return [torch.cat(pair, 1) for pair in pairs]
        return relu([a + b for a, b in zip(branch, maps, strict=True)])

    def _averaged(self, maps: Maps) -> Maps:
        if maps[0].dim() == 5:
            volume = halve_by_averaging(maps[0])
            return [without_time(volume) if self.time_after.depth == 1 else volume]
        pooled = [functional.avg_pool2d(x, 3, 2, 1) for x in maps]
        pairs = (pooled[start : start + 2] for start in range(0, len(pooled), 2))
        return [(pair[0] + pair[1]) * 0.5 if len(pair) == 2 else pair[0] for pair in pairs]


def flat_shufflenet_v1(network: ShuffleNetV1, time: TimeAxis) -> nn.Module:
    """The layers after the stem's pool, from maps to maps."""
    units = nn.Sequential()
    for module in network.modules():
        if isinstance(module, GroupedUnit):
            unit = _Unit(module, time)
            units.append(unit)
            time = unit.time_after
    return units
