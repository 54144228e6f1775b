"""ActionFormer (Zhang et al., 2022): from a sequence of features to actions' classes and ends.

Sequences are [B, C, T], and masks [B, 1, T] of ones and then zeros.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .checkpoint import Tensors, count_children, out_channels
from .layers import Scale

HEADS = 4
_PRIOR = 0.01
_DROP_PATH = 0.1
_FIRST_SCALE = 1e-4
# Finite, since a padded query may have no key at all. FP16 holds twice this.
_FORBIDDEN = -1e4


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


class _OffsetTower(nn.Module):
    def __init__(self, config: ActionFormerConfig) -> None:
        super().__init__()
        self.head, self.norm = conv_stack(config.width, config.width)
        self.scale = nn.ModuleList(Scale() for _ in config.windows)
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


class ChannelNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.weight = nn.Parameter(torch.ones(1, width, 1))
        self.bias = nn.Parameter(torch.zeros(1, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.flatten(), self.bias.flatten()
        return functional.layer_norm(x.transpose(1, 2), [self.width], weight, bias).transpose(1, 2)


class MaskedConv(nn.Module):
    """Three taps. The mask is that of the output."""

    def __init__(
        self, inputs: int, outputs: int, stride: int = 1, groups: int = 1, bias: bool = False
    ) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, 3, stride, 1, groups=groups, bias=bias)
        if self.conv.bias is not None:
            nn.init.zeros_(self.conv.bias)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        return y * mask


def conv_stack(inputs: int, width: int) -> tuple[nn.ModuleList, nn.ModuleList]:
    convs = nn.ModuleList([MaskedConv(inputs, width), MaskedConv(width, width)])
    return convs, nn.ModuleList(ChannelNorm(width) for _ in convs)


def through_stack(convs: nn.ModuleList, norms: nn.ModuleList, x: Tensor, mask: Tensor) -> Tensor:
    for conv, norm in zip(convs, norms, strict=True):
        x = norm(conv(x, mask)).relu()
    return x


class BranchScale(nn.Module):
    """Scales a residual branch by channel, and in training drops it for some samples."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((1, width, 1), _FIRST_SCALE))
        self.drop = nn.Dropout(_DROP_PATH)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            x = x * self.drop(x.new_ones(len(x), 1, 1))
        return x * self.scale


class Attention(nn.Module):
    """Each step attends to the `window` steps around it, or with a window of 0, to all."""

    def __init__(self, width: int, heads: int, stride: int, window: int) -> None:
        super().__init__()
        self.heads, self.head_width, self.window = heads, width // heads, window
        self.query_conv = MaskedConv(width, width, stride, groups=width)
        self.query_norm = ChannelNorm(width)
        self.key_conv = MaskedConv(width, width, stride, groups=width)
        self.key_norm = ChannelNorm(width)
        self.value_conv = MaskedConv(width, width, stride, groups=width)
        self.value_norm = ChannelNorm(width)
        self.key, self.query, self.value, self.proj = (nn.Conv1d(width, width, 1) for _ in range(4))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        steps = int(mask.shape[-1])
        by_head = (-1, self.heads, self.head_width, steps)
        query = self.query(self.query_norm(self.query_conv(x, mask))).reshape(by_head)
        key = self.key(self.key_norm(self.key_conv(x, mask))).reshape(by_head)
        value = self.value(self.value_norm(self.value_conv(x, mask))).reshape(by_head)
        scores = (query * self.head_width**-0.5).transpose(2, 3) @ key
        scores = scores + (1 - mask[:, None]) * _FORBIDDEN
        if self.window:
            places = torch.arange(steps, device=x.device)
            scores = scores + ((places[:, None] - places).abs() > self.window // 2) * _FORBIDDEN
        mixed = value @ scores.softmax(-1).transpose(2, 3)
        y: Tensor = self.proj(mixed.reshape(-1, self.heads * self.head_width, steps))
        return y * mask


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, stride: int, window: int) -> None:
        super().__init__()
        self.ln1, self.ln2 = ChannelNorm(width), ChannelNorm(width)
        self.attn = Attention(width, heads, stride, window)
        self.skip = nn.MaxPool1d(3, stride, 1) if stride > 1 else nn.Identity()
        # The published layout has a dropout of 0 in third place.
        self.mlp = nn.Sequential(
            nn.Conv1d(width, 4 * width, 1), nn.GELU(), nn.Identity(), nn.Conv1d(4 * width, width, 1)
        )
        self.drop_path_attn, self.drop_path_mlp = BranchScale(width), BranchScale(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """The mask is that of the output."""
        y: Tensor = self.skip(x) * mask + self.drop_path_attn(self.attn(self.ln1(x), mask))
        branch: Tensor = self.drop_path_mlp(self.mlp(self.ln2(y)) * mask)
        return y + branch
