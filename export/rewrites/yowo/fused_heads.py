"""YOWOv2's fusion and heads, with less arithmetic and, for a GPU, half of the kernels.

The first layer of each fusion is a 1x1 convolution over the image features and the upsampled clip
features. Its clip part commutes with nearest upsampling, so it runs on 1/4 or 1/16 of the cells.

A level's class and box sides have the same shape, so they can run as two groups of one convolution.
"""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from ....models.layers import ChannelAttention, attend
from ....models.yowov2 import YowoV2
from .. import Target
from ..folded_conv import FoldedConv, fold_all


def _side_by_side(convs: Sequence[FoldedConv], same_input: bool = False) -> FoldedConv:
    biases: list[Tensor] = [conv.bias for conv in convs if conv.bias is not None]
    return FoldedConv(
        torch.cat([conv.weight for conv in convs]),
        torch.cat(biases) if biases else None,
        groups=1 if same_input else sum(conv.groups for conv in convs),
    )


class _Sides(nn.Module):
    """One or both sides of a level, from its pyramid map to the inputs of its predictors."""

    def __init__(
        self, network: YowoV2, level: int, sides: Sequence[str], clip_order: Sequence[int | None]
    ) -> None:
        super().__init__()
        self.count, self.width = len(sides), network.config.head_width
        self.scale = network.strides[-1] // network.strides[level]

        def parts(path: str) -> list[nn.Module]:
            return [network.get_submodule(path.format(side=side, level=level)) for side in sides]

        def layers(path: str) -> list[tuple[FoldedConv, ...]]:
            return list(zip(*map(fold_all, parts(path)), strict=True))

        encoder = "{side}_channel_encoders.{level}.fuse_convs"
        self.activation = deepcopy(parts(f"{encoder}.0.convs.2")[0])
        first, *features = layers("backbone_2d.backbone.non_shared_heads.{level}.{side}_feats")
        mix, before, after, linear = layers(encoder)

        dense = first[0].groups == 1
        self.copies = 1 if dense else self.count
        self.features = nn.ModuleList([_side_by_side(first, dense), *map(_side_by_side, features)])
        image_width = network.config.feature_width
        clip_inputs = [None if i is None else image_width + i for i in clip_order]
        self.from_image = _side_by_side([conv.with_inputs(range(image_width)) for conv in mix])
        self.from_clip = _side_by_side(
            [conv.with_inputs(clip_inputs).without_bias() for conv in mix], same_input=True
        )
        self.before, self.after, self.linear = map(_side_by_side, (before, after, linear))
        gammas: list[Tensor] = [
            part.gamma for part in parts(f"{encoder}.2") if isinstance(part, ChannelAttention)
        ]
        self.gamma = nn.Parameter(torch.cat(gammas).repeat_interleave(self.width)[:, None, None])
        self.head = nn.ModuleList(map(_side_by_side, layers("heads.{level}.{side}_head")))

    def forward(self, x: Tensor, clip_features: Tensor) -> Tensor:
        if self.copies > 1:
            x = torch.cat([x] * self.copies, 1)
        for conv in self.features:
            x = self.activation(conv(x))
        motion = self.from_clip(clip_features)
        if self.scale > 1:
            motion = functional.interpolate(motion, scale_factor=self.scale)
        x = self.activation(self.before(self.activation(self.from_image(x) + motion)))
        x = x + self.gamma * attend(x, self.width)
        fused: Tensor = self.linear(self.activation(self.after(x)))
        for conv in self.head:
            fused = self.activation(conv(fused))
        return fused


def _predictor(network: YowoV2, level: int) -> FoldedConv:
    """Confidence, classes and box from the class side's channels followed by the box side's."""
    own, other = list(range(network.config.head_width)), [None] * network.config.head_width
    (conf,), (cls,), (reg,) = (
        fold_all(convs[level])
        for convs in (network.conf_preds, network.cls_preds, network.reg_preds)
    )
    rows = [
        conf.with_inputs([*other, *own]),
        cls.with_inputs([*own, *other]),
        reg.with_inputs([*other, *own]),
    ]
    return _side_by_side(rows, same_input=True)


class _Level(nn.Module):
    def __init__(
        self, network: YowoV2, level: int, clip_order: Sequence[int | None], target: Target
    ) -> None:
        super().__init__()
        groups = [["cls", "reg"]] if target == "gpu" else [["cls"], ["reg"]]
        self.sides = nn.ModuleList(_Sides(network, level, sides, clip_order) for sides in groups)
        self.predictor = _predictor(network, level)

    def forward(self, x: Tensor, clip_features: Tensor) -> Tensor:
        sides = [side(x, clip_features) for side in self.sides]
        maps: Tensor = self.predictor(torch.cat(sides, 1) if len(sides) > 1 else sides[0])
        return maps.reshape(-1, maps.shape[1], maps.shape[2] * maps.shape[3])


class FusedHeads(nn.Module):
    """The three pyramid maps and the clip features, in `clip_order`, in; the raw output out."""

    def __init__(self, network: YowoV2, clip_order: Sequence[int | None], target: Target) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            _Level(network, level, clip_order, target) for level in range(len(network.strides))
        )

    def forward(self, pyramid: Sequence[Tensor], clip_features: Tensor) -> Tensor:
        cells = [level(x, clip_features) for level, x in zip(self.levels, pyramid, strict=True)]
        return torch.cat(cells, 2).transpose(1, 2)
