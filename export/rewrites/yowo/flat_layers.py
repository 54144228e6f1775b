"""The blocks of 3D MobileNets, ResNets and the first ShuffleNet, on either form of the time axis.

Their shuffle lies between two grouped convolutions, so no weight can absorb it. It does commute
with the depthwise convolution, after which a strided unit has an eighth as much to move.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import TypeAlias

import torch
from torch import nn
from torch.nn import functional

from ....models.mobilenet import InvertedResidual
from ....models.resnext import BasicBlock, Bottleneck
from ....models.shufflenet import GroupedUnit, halve_by_averaging, shuffle
from ..folded_conv import FoldedConv, fold_all
from .time_axis import Maps, TimeAxis, relu, without_time

Layer: TypeAlias = tuple[FoldedConv, nn.Module]
"""A convolution and its activation."""


# ONNX Runtime's blocked kernels need whole AVX2 registers per group. Its fallback for narrower
# groups costs more than multiplying by zeros does.
CPU_GROUP_WIDTH = 8


def flat_blocks(blocks: Iterable[nn.Module], time: TimeAxis) -> nn.Sequential:
    """A backbone's blocks in a row, from maps to maps."""
    flat = nn.Sequential()
    for block in blocks:
        lowered: _Block | _Unit | FlatLayers
        if isinstance(block, BasicBlock | Bottleneck):
            lowered = _Block(block, time)
        elif isinstance(block, GroupedUnit):
            lowered = _Unit(block, time)
        else:
            adds_input = isinstance(block, InvertedResidual) and block.adds_input
            lowered = FlatLayers(layers_of(block), time, adds_input)
        flat.append(lowered)
        time = lowered.time_after
    return flat


def layers_of(module: nn.Module) -> list[Layer]:
    activations: list[nn.Module] = []
    for child in module.modules():
        if isinstance(child, nn.Conv3d):
            activations.append(nn.Identity())
        elif isinstance(child, nn.ReLU | nn.ReLU6):
            activations[-1] = deepcopy(child)
    return list(zip(fold_all(module), activations, strict=True))


class FlatLayers(nn.Module):
    def __init__(self, layers: Sequence[Layer], time: TimeAxis, adds_input: bool = False) -> None:
        super().__init__()
        self.adds_input = adds_input
        self.convs, self.activations = nn.ModuleList(), nn.ModuleList()
        for conv, activation in layers:
            self.convs.append(time.lower(conv))
            self.activations.append(activation)
            time = time.after(conv)
        self.time_after = time

    def forward(self, maps: Maps) -> Maps:
        branch = maps
        for conv, activation in zip(self.convs, self.activations, strict=True):
            branch = [activation(x) for x in conv(branch)]
        return [a + b for a, b in zip(branch, maps, strict=True)] if self.adds_input else branch


def widen_groups(conv: FoldedConv, width: int) -> FoldedConv:
    """Merge neighbouring groups into block-diagonal ones of `width` channels, where they fit."""
    narrow = conv.weight.shape[1]
    merged = width // narrow
    if conv.groups == 1 or width % narrow or conv.groups % merged:
        return conv
    blocks = torch.unflatten(conv.weight, 0, (-1, merged, narrow))
    weight = torch.einsum("gmoi...,mn->gmoni...", blocks, torch.eye(merged))
    return FoldedConv(weight.flatten(3, 4).flatten(0, 2), conv.bias, conv.stride, len(blocks))


def _branch_and_shortcut(
    block: BasicBlock | Bottleneck,
) -> tuple[list[FoldedConv], list[FoldedConv]]:
    convs = fold_all(block)
    if isinstance(block, Bottleneck):
        return convs[:3], convs[3:]
    if block.stride == 1 and not block.added:
        return convs, []
    # Skipping and padding as a convolution, which costs next to nothing and keeps the layout.
    copy = torch.eye(*convs[0].weight.shape[:2])[..., None, None, None]
    return convs, [FoldedConv(copy, None, convs[0].stride)]


class _Block(nn.Module):
    def __init__(self, block: BasicBlock | Bottleneck, time: TimeAxis) -> None:
        super().__init__()
        (*inner, last), shortcut = _branch_and_shortcut(block)
        if time.target == "cpu":
            inner = [widen_groups(conv, CPU_GROUP_WIDTH) for conv in inner]
        layers = [*((conv, nn.ReLU()) for conv in inner), (last, nn.Identity())]
        self.branch = FlatLayers(layers, time)
        self.time_after = self.branch.time_after
        self.shortcut = nn.Sequential(*map(time.lower, shortcut))

    def forward(self, maps: Maps) -> Maps:
        return relu([a + b for a, b in zip(self.branch(maps), self.shortcut(maps), strict=True)])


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
