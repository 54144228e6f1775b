"""Residual blocks on either form of the time axis, with groups that fill a vector register."""

import torch
from torch import nn

from ....models.resnext import BasicBlock, Bottleneck, ResNeXt3d
from ..folded_conv import FoldedConv, fold_all
from .flat_layers import FlatLayers
from .time_axis import Maps, TimeAxis, relu

# ONNX Runtime's blocked kernels need whole AVX2 registers per group. Its fallback for narrower
# groups costs more than multiplying by zeros does.
CPU_GROUP_WIDTH = 8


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
        self.shortcut = nn.Sequential(*map(time.lower, shortcut))

    def forward(self, maps: Maps) -> Maps:
        return relu([a + b for a, b in zip(self.branch(maps), self.shortcut(maps), strict=True)])


def flat_resnext(network: ResNeXt3d, time: TimeAxis) -> nn.Module:
    """The layers after the stem's pool, from maps to maps."""
    blocks = nn.Sequential()
    for module in network.modules():
        if isinstance(module, BasicBlock | Bottleneck):
            block = _Block(module, time)
            blocks.append(block)
            time = block.branch.time_after
    return blocks
