"""RTMPose for a GPU: chained pooling, and one kernel for two that read the same input."""

import copy
from typing import cast

import torch
from torch import Tensor, nn

from ...models.rtmpose import CspLayer, PyramidPooling, RtmPose
from ...models.yowov2_layers import Sppf
from . import Target
from .folded_conv import fold


def rewrite_pose(network: RtmPose, target: Target | None) -> nn.Module:
    """A copy of `network` with the same inputs and outputs. A CPU takes it as published."""
    network = copy.deepcopy(network).eval()
    if target == "gpu":
        for name, module in list(network.named_modules()):
            if isinstance(module, PyramidPooling):
                # A 5x5 maximum of a 5x5 maximum is a 9x9 one, and again 13x13.
                network.set_submodule(name, Sppf(module.conv1, module.conv2))
            elif isinstance(module, CspLayer):
                network.set_submodule(name, MergedCspLayer(module))
    return network.eval()


class MergedCspLayer(nn.Module):
    """A CSP layer's two 1x1 units read the same input, so they can be one kernel."""

    def __init__(self, layer: CspLayer) -> None:
        super().__init__()
        convs = [fold(unit.conv, unit.bn) for unit in (layer.main_conv, layer.short_conv)]
        self.widths = [len(conv.weight) for conv in convs]
        self.weight = nn.Parameter(torch.cat([conv.weight for conv in convs]))
        self.bias = nn.Parameter(torch.cat([cast(Tensor, conv.bias) for conv in convs]))
        self.blocks, self.attention = layer.blocks, layer.attention
        self.final_conv = layer.final_conv

    def forward(self, x: Tensor) -> Tensor:
        both = nn.functional.silu(nn.functional.conv2d(x, self.weight, self.bias))
        main, short = torch.split(both, self.widths, dim=1)
        both = torch.cat([self.blocks(main), short], dim=1)
        return cast(Tensor, self.final_conv(self.attention(both)))
