"""2s-AGCN's own function of its own parameters, arranged for the speed of a training step.

As published, a block runs nine or more narrow 1x1 convolutions, and the CPU reorders the tensors
for each. With activations as [people, joints, frames, channels], they are plain matrix products.
"""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.agcn import Agcn, GraphUnit, TemporalUnit


def skeleton_logits(network: Agcn, skeletons: Tensor) -> Tensor:
    """The same as `network(skeletons)`."""
    slots, x = network.config.slots, network.normalised(skeletons)
    sources = torch.arange(len(x), device=x.device).view(-1, slots)
    if slots > 1 and not network.input_norm.training:
        # With frozen statistics an empty slot gives the same features in every sample, so it is
        # computed once. That halves the work of the official checkpoints.
        occupied = skeletons.flatten(2).any(dim=2)
        first_empty = sources.gather(0, occupied.byte().argmin(dim=0, keepdim=True))
        distinct, sources = sources.where(occupied, first_empty).unique(return_inverse=True)
        x = x[distinct]
    x = x.transpose(1, 3).contiguous()
    for block in network.blocks:
        y = _temporal(block.temporal, _graph(block.graph, x))
        if residual := block.residual:
            y = y + _normed(residual.bn, _pointwise(x[:, :, :: block.stride], residual.conv))
        elif block.has_shortcut:
            y = y + x
        x = y.relu()
    return cast(Tensor, network.classifier(x.mean(dim=(1, 2))[sources].mean(dim=1)))


def _graph(unit: GraphUnit, x: Tensor) -> Tensor:
    people, joints, frames, channels = x.shape
    embedded = _pointwise(x, *unit.conv_a, *unit.conv_b).view(people, joints, frames, 2, 3, -1)
    a, b = embedded.permute(3, 4, 0, 1, 2, 5).flatten(4)
    similarity = (a / a.shape[-1]) @ b.mT
    adaptive = similarity.softmax(-2) if unit.flavour == "paper" else unit.alpha * similarity.tanh()
    convs = cast(list[nn.Conv2d], list(unit.conv_d))
    y = torch.stack([cast(Tensor, conv.bias) for conv in convs]).sum(dim=0)
    for conv, mixing in zip(convs, unit.static_graph()[:, None] + adaptive, strict=True):
        mixed = mixing.mT.bmm(x.flatten(2))
        y = y.addmm(mixed.view(-1, channels), conv.weight.flatten(1).T)
    shortcut = x if unit.down is None else _normed(unit.down[1], _pointwise(x, unit.down[0]))
    return (_normed(unit.bn, y.view(people, joints, frames, -1)) + shortcut).relu()


def _temporal(unit: TemporalUnit, x: Tensor) -> Tensor:
    conv, image = unit.conv, x.permute(0, 3, 1, 2)
    stride, padding = (1, conv.stride[0]), (0, conv.kernel_size[0] // 2)
    y = functional.conv2d(image, conv.weight.mT, conv.bias, stride, padding)
    return cast(Tensor, unit.bn(y)).permute(0, 2, 3, 1).contiguous()


def _pointwise(x: Tensor, *convs: nn.Module) -> Tensor:
    weight, bias = (torch.cat([getattr(c, name) for c in convs]) for name in ("weight", "bias"))
    return functional.linear(x, weight.flatten(1), bias)


def _normed(norm: nn.Module, x: Tensor) -> Tensor:
    return cast(Tensor, norm(x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
