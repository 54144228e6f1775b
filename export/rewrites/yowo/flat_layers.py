"""Plain runs of 3D convolutions on either form of the time axis: all that a MobileNet is."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import TypeAlias

from torch import nn

from ....models.mobilenet import InvertedResidual
from ..folded_conv import FoldedConv, fold_all
from .time_axis import Maps, TimeAxis

Layer: TypeAlias = tuple[FoldedConv, nn.Module]
"""A convolution and its activation."""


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


def flat_blocks(blocks: Iterable[nn.Module], time: TimeAxis) -> nn.Sequential:
    flat = nn.Sequential()
    for block in blocks:
        adds_input = isinstance(block, InvertedResidual) and block.adds_input
        layers = FlatLayers(layers_of(block), time, adds_input)
        flat.append(layers)
        time = layers.time_after
    return flat
