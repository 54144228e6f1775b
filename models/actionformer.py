"""ActionFormer (Zhang et al., 2022): from a sequence of features to actions' classes and ends."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .actionformer_layers import (
    ChannelNorm,
    MaskedConv,
    TransformerBlock,
    conv_stack,
    through_stack,
)
from .tensor_shapes import Tensors, count_children, out_channels

HEADS = 4
_PRIOR = 0.01


@dataclass(frozen=True)
class ActionFormerConfig:
    """The THUMOS14 network by default."""

    inputs: int = 2048
    width: int = 512
    classes: int = 20
    # Each level's attention window, where 0 is all of it. A level has half the steps of the last.
    windows: tuple[int, ...] = (19,) * 6
    stem_blocks: int = 2
    # The length that the position encoding was trained for, or 0 for no encoding.
    encoded_steps: int = 0

    @classmethod
    def from_tensors(cls, tensors: Tensors, prefix: str = "") -> "ActionFormerConfig":
        """No tensor tells the windows or the encoding: ActivityNet's shape gets ActivityNet's."""
        width, inputs, _ = tensors[f"{prefix}backbone.embd.0.conv.weight"].shape
        config = cls(
            inputs,
            width,
            out_channels(tensors, f"{prefix}cls_head.cls_head.conv"),
            THUMOS14.windows[:1] * count_children(tensors, f"{prefix}neck.fpn_norms"),
            count_children(tensors, f"{prefix}backbone.stem"),
        )
        like_activitynet = replace(ACTIVITYNET, windows=THUMOS14.windows, encoded_steps=0)
        return ACTIVITYNET if not prefix and config == like_activitynet else config


THUMOS14 = ActionFormerConfig()
ACTIVITYNET = ActionFormerConfig(512, 256, 1, (7, 7, 7, 7, 7, 0), encoded_steps=192)


class Predictions(NamedTuple):
    """A row for each point, level after level."""

    logits: Tensor  # [B, points, classes]
    offsets: Tensor  # [B, points, 2]: back to the start and on to the end, in the level's strides


def level_masks(mask: Tensor, levels: int) -> list[Tensor]:
    return [mask[..., :: 1 << level] for level in range(levels)]


def position_encoding(width: int, trained_steps: int, steps: int) -> Tensor:
    channels = torch.arange(width, dtype=torch.float64)[:, None]
    angles = torch.arange(trained_steps) / 10000 ** (channels // 2 * 2 / width)
    waves = torch.where(channels % 2 == 0, angles.sin(), angles.cos())
    table: Tensor = (waves / width**0.5).float()[None]
    if steps > trained_steps:
        table = functional.interpolate(table, steps, mode="linear")
    return table[..., :steps]


class _Backbone(nn.Module):
    def __init__(self, config: ActionFormerConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        first, *rest = config.windows
        self.embd, self.embd_norm = conv_stack(config.inputs, width)
        self.stem = nn.ModuleList(
            TransformerBlock(width, HEADS, 1, first) for _ in range(config.stem_blocks)
        )
        self.branch = nn.ModuleList(TransformerBlock(width, HEADS, 2, window) for window in rest)

    def forward(self, x: Tensor, masks: list[Tensor]) -> list[Tensor]:
        config, mask = self.config, masks[0]
        x = through_stack(self.embd, self.embd_norm, x, mask)
        if config.encoded_steps:
            table = position_encoding(config.width, config.encoded_steps, int(x.shape[-1]))
            x = x + table.to(x.device) * mask
        for block in self.stem:
            x = block(x, mask)
        levels = [x]
        for block, mask in zip(self.branch, masks[1:], strict=True):
            levels.append(block(levels[-1], mask))
        return levels


class _Neck(nn.Module):
    def __init__(self, config: ActionFormerConfig) -> None:
        super().__init__()
        self.fpn_norms = nn.ModuleList(ChannelNorm(config.width) for _ in config.windows)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        return [norm(x) for norm, x in zip(self.fpn_norms, levels, strict=True)]


class _ClassTower(nn.Module):
    def __init__(self, config: ActionFormerConfig) -> None:
        super().__init__()
        self.head, self.norm = conv_stack(config.width, config.width)
        self.cls_head = MaskedConv(config.width, config.classes, bias=True)
        assert self.cls_head.conv.bias is not None
        nn.init.constant_(self.cls_head.conv.bias, math.log(_PRIOR / (1 - _PRIOR)))

    def forward(self, levels: list[Tensor], masks: list[Tensor]) -> Tensor:
        logits = [
            self.cls_head(through_stack(self.head, self.norm, x, mask), mask)
            for x, mask in zip(levels, masks, strict=True)
        ]
        return torch.cat(logits, 2).transpose(1, 2)


class _Scale(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale


class _OffsetTower(nn.Module):
    def __init__(self, config: ActionFormerConfig) -> None:
        super().__init__()
        self.head, self.norm = conv_stack(config.width, config.width)
        self.scale = nn.ModuleList(_Scale() for _ in config.windows)
        self.offset_head = MaskedConv(config.width, 2, bias=True)

    def forward(self, levels: list[Tensor], masks: list[Tensor]) -> Tensor:
        offsets = [
            scale(self.offset_head(through_stack(self.head, self.norm, x, mask), mask))
            for scale, x, mask in zip(self.scale, levels, masks, strict=True)
        ]
        return torch.cat(offsets, 2).relu().transpose(1, 2)


class ActionFormer(nn.Module):
    def __init__(self, config: ActionFormerConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = _Backbone(config)
        self.neck = _Neck(config)
        self.cls_head = _ClassTower(config)
        self.reg_head = _OffsetTower(config)

    def forward(self, features: Tensor, mask: Tensor) -> Predictions:
        """Features [B, C, T] are zero where the mask [B, 1, T] is. The top stride divides T."""
        masks = level_masks(mask, len(self.config.windows))
        levels = self.neck(self.backbone(features, masks))
        return Predictions(self.cls_head(levels, masks), self.reg_head(levels, masks))
