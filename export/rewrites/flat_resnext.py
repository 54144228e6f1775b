"""ResNeXt's blocks on either form of the time axis, with groups that fill a vector register."""

import torch
from torch import nn

from ...models.resnext import Bottleneck, ResNeXt3d
from .folded_conv import FoldedConv, fold_all
from .time_axis import Maps, TimeAxis, relu

# ONNX Runtime's blocked kernels need whole AVX2 registers per group. Its fallback for narrower
# groups costs more than multiplying by zeros does.
CPU_GROUP_WIDTH = 8


def widen_groups(conv: FoldedConv, width: int) -> FoldedConv:
    """Merge neighbouring groups into block-diagonal ones of `width` channels, where they fit."""
    narrow = conv.weight.shape[1]
    merged = width // narrow
    if width % narrow or conv.groups % merged:
        return conv
    blocks = torch.unflatten(conv.weight, 0, (-1, merged, narrow))
    weight = torch.einsum("gmoi...,mn->gmoni...", blocks, torch.eye(merged))
    return FoldedConv(weight.flatten(3, 4).flatten(0, 2), conv.bias, conv.stride, len(blocks))


class _Block(nn.Module):
    def __init__(self, block: Bottleneck, time: TimeAxis) -> None:
        super().__init__()
        reduce, grouped, expand, *shortcut = fold_all(block)
        if time.target == "cpu":
            grouped = widen_groups(grouped, CPU_GROUP_WIDTH)
        self.time_after = time.halved() if grouped.stride[0] == 2 else time
        self.reduce, self.grouped = time.lower(reduce), time.lower(grouped)
        self.expand = self.time_after.lower(expand)
        self.shortcut = nn.Sequential(*map(time.lower, shortcut))

    def forward(self, maps: Maps) -> Maps:
        branch = self.expand(relu(self.grouped(relu(self.reduce(maps)))))
        return relu([a + b for a, b in zip(branch, self.shortcut(maps), strict=True)])


def flat_resnext(network: ResNeXt3d, time: TimeAxis) -> nn.Module:
    """The layers after the stem's pool, from maps to maps."""
    blocks = nn.Sequential()
    for module in network.modules():
        if isinstance(module, Bottleneck):
            block = _Block(module, time)
            blocks.append(block)
            time = block.time_after
    return blocks
