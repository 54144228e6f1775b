"""ShuffleNetV2 without its shuffles.

A shuffle only decides which unit reads each channel next, and that is known beforehand. So every
convolution sorts its outputs by reader, and a reader joins its pieces and has its weights permuted
to suit. A channel is then moved on its way to its one reader, and not by every unit in between.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ....models.shufflenet import ShuffleNet2d, ShuffleUnit
from .. import Target
from ..folded_conv import fold_all
from .time_axis import Maps, TimeAxis, relu

Order = list[int | None]
"""For each channel of a tensor, its number in the original network; None for padding."""

# ONNX Runtime uses its blocked kernels only where the input channels are a multiple of 4.
_ALIGNMENT = {"cpu": 4, "gpu": 1}


def _padded(order: Sequence[int | None], target: Target) -> Order:
    return [*order, *[None] * (-len(order) % _ALIGNMENT[target])]


def _routes(half: int, units: int) -> list[list[tuple[int, int]]]:
    """What each stride-1 unit, and then the next stage, reads: (writer, channel) in order.

    Writers 0 and 1 are the branches of the stage's first unit; each later unit is one writer.
    """
    kept, reads = [(0, channel) for channel in range(half)], []
    for writer in range(1, units + 1):
        shuffled = [item for i in range(half) for item in (kept[i], (writer, i))]
        kept = shuffled[:half]
        reads.append(shuffled[half:] if writer < units else shuffled)
    return reads


class _Branch(nn.Module):
    """An optional 1x1, a depthwise 3x3 and a 1x1, for the given channel orders."""

    def __init__(self, branch: nn.Module, inputs: Order, outputs: Order, time: TimeAxis) -> None:
        super().__init__()
        *first, depthwise, last = fold_all(branch)
        inner = _padded(range(depthwise.groups), time.target) if first else inputs
        self.first = time.lower(first[0].with_inputs(inputs).with_outputs(inner)) if first else None
        self.depthwise = time.lower(depthwise.with_outputs(inner))
        self.last = time.after(depthwise).lower(last.with_inputs(inner).with_outputs(outputs))

    def forward(self, maps: Maps) -> Maps:
        if self.first is not None:
            maps = relu(self.first(maps))
        return relu(self.last(self.depthwise(maps)))


class _Stage(nn.Module):
    """Reads channels in the order `inputs`, and yields them in the order `self.outputs`."""

    def __init__(self, units: Sequence[ShuffleUnit], inputs: Order, time: TimeAxis) -> None:
        super().__init__()
        branches = [units[0].side, *(unit.main for unit in units)]
        written: list[Order] = [[] for _ in branches]
        self.pieces: list[dict[int, int]] = [{} for _ in branches]  # Reader to channel count.
        read: list[Order] = []
        for reader, route in enumerate(_routes(units[0].half_width, len(units))):
            order = _padded(sorted(range(len(route)), key=route.__getitem__), time.target)
            read.append(order)
            for position in order:
                # Padding comes from the latest writer, whose piece is the last.
                writer, channel = (reader + 1, None) if position is None else route[position]
                written[writer].append(channel)
                self.pieces[writer][reader] = self.pieces[writer].get(reader, 0) + 1
        *later, self.outputs = read
        self.branches = nn.ModuleList(
            _Branch(branch, order, outputs, time if writer < 2 else time.halved())
            for writer, (branch, order, outputs) in enumerate(
                zip(branches, [inputs, inputs, *later], written, strict=True)
            )
        )

    def forward(self, maps: Maps) -> Maps:
        inboxes: list[list[Maps]] = [[] for _ in self.pieces[1:]]
        for writer, (branch, pieces) in enumerate(zip(self.branches, self.pieces, strict=True)):
            outputs = branch(maps if writer < 2 else _join(inboxes[writer - 2]))
            sizes = list(pieces.values())
            split = [torch.split(x, sizes, 1) if len(sizes) > 1 else (x,) for x in outputs]
            for index, reader in enumerate(pieces):
                inboxes[reader].append([parts[index] for parts in split])
        return _join(inboxes[-1])


def _join(pieces: list[Maps]) -> Maps:
    return [torch.cat(parts, 1) for parts in zip(*pieces, strict=True)]


def fold_shuffles(network: nn.Module, time: TimeAxis) -> tuple[nn.Sequential, list[Order]]:
    """The stages of a ShuffleNetV2, from maps to maps, and the channel order that each yields."""
    grouped: list[list[ShuffleUnit]] = []
    for unit in network.modules():
        if isinstance(unit, ShuffleUnit):
            if unit.stride == 2:
                grouped.append([])
            grouped[-1].append(unit)
    stages = nn.Sequential()
    orders: list[Order] = [list(range(fold_all(grouped[0][0].side)[0].groups))]
    for units in grouped:
        stage = _Stage(units, orders[-1], time)
        stages.append(stage)
        orders.append(stage.outputs)
        time = time.halved()
    return stages, orders[1:]


class FoldedShuffleNet2d(nn.Module):
    """Yields the three maps of the original, with their channels in `self.orders`."""

    def __init__(self, network: ShuffleNet2d, target: Target) -> None:
        super().__init__()
        self.stem = nn.Sequential(*fold_all(network.conv1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.stages, self.orders = fold_shuffles(network, TimeAxis(1, target))

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels += stage(levels[-1:])
        return levels[1:]
