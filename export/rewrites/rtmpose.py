"""RTMPose, rewritten for a target."""

import copy
from typing import TypeVar, cast

from torch import nn

from ...models.rtmpose import CspBlock, CspLayer, PyramidPooling, RtmPose
from . import Target
from .pose_head import ColumnConv
from .pose_pooling import ChainedPooling
from .pose_rows import NARROWEST, TiledRowsUnit
from .pose_siblings import MergedCspLayer

_Module = TypeVar("_Module", bound=nn.Module)


def rewrite_pose(network: RtmPose, target: Target | None) -> nn.Module:
    """A copy of `network` with the same inputs and outputs; with no target, an unchanged one.

    The "cpu" form is for FP32: its transforms would amplify FP16's or INT8's rounding.
    """
    network = copy.deepcopy(network).eval()
    if target is not None:
        for name, pooling in _find(network, PyramidPooling):
            network.set_submodule(name, ChainedPooling(pooling))
    if target == "gpu":
        for name, layer in _find(network, CspLayer):
            network.set_submodule(name, MergedCspLayer(layer))
    if target == "cpu":
        config, head = network.config, network.head
        for halvings, stage in enumerate(network.backbone, start=1):
            for _, block in _find(stage, CspBlock):
                if block.conv1.conv.out_channels >= NARROWEST:
                    tiled = TiledRowsUnit(block.conv1, config.size_after(halvings))
                    block.set_submodule("conv1", tiled)
        head.final_layer = ColumnConv(cast(nn.Conv2d, head.final_layer), config.feature_hw)
    return network.eval()


def _find(root: nn.Module, kind: type[_Module]) -> list[tuple[str, _Module]]:
    return [(name, module) for name, module in root.named_modules() if isinstance(module, kind)]
