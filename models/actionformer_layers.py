"""ActionFormer's layers. Sequences are [B, C, T], and masks [B, 1, T] of ones and then zeros."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_DROP_PATH = 0.1
_FIRST_SCALE = 1e-4
# Finite, since a padded query may have no key at all. FP16 holds twice this.
_FORBIDDEN = -1e4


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
