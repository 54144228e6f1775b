"""A convolution with its batch norm folded in: the material that the detector rewrites reshape."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class FoldedConv(nn.Module):
    """A 2D or 3D convolution, as the rank of `weight` says. Its methods return new ones."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int] = (1, 1),
        groups: int = 1,
        padding: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach().contiguous(), requires_grad=False)
        self.bias = None if bias is None else nn.Parameter(bias.detach(), requires_grad=False)
        self.stride, self.groups = tuple(stride), groups
        self.padding = tuple(padding or (size // 2 for size in weight.shape[2:]))

    def forward(self, x: Tensor) -> Tensor:
        convolve = functional.conv2d if len(self.stride) == 2 else functional.conv3d
        return convolve(x, self.weight, self.bias, self.stride, self.padding, 1, self.groups)

    def with_outputs(self, channels: Sequence[int | None]) -> "FoldedConv":
        """Yield these output channels, in this order; None is a channel of zeros.

        The convolution must be dense or depthwise. A depthwise one's inputs move with its outputs.
        """
        bias = None if self.bias is None else _take(self.bias, 0, channels)
        groups = 1 if self.groups == 1 else len(channels)
        return FoldedConv(_take(self.weight, 0, channels), bias, self.stride, groups)

    def with_inputs(self, channels: Sequence[int | None]) -> "FoldedConv":
        """Read these input channels of a dense convolution, in this order; None is ignored."""
        return FoldedConv(_take(self.weight, 1, channels), self.bias, self.stride)

    def without_bias(self) -> "FoldedConv":
        return FoldedConv(self.weight, None, self.stride, self.groups)

    def time_tap(self, tap: int) -> "FoldedConv":
        """The 2D convolution that one time tap of a 3D one applies, with the whole bias."""
        return FoldedConv(self.weight[:, :, tap], self.bias, self.stride[1:], self.groups)

    def time_taps(self) -> nn.ModuleList:
        """Every tap. Only the middle one always falls inside the clip, so it carries the bias."""
        taps = [self.time_tap(tap) for tap in range(self.weight.shape[2])]
        middle = taps[len(taps) // 2]
        return nn.ModuleList(tap if tap is middle else tap.without_bias() for tap in taps)


def _take(tensor: Tensor, axis: int, indices: Sequence[int | None]) -> Tensor:
    padded = torch.cat([tensor, torch.zeros_like(tensor.narrow(axis, 0, 1))], axis)
    return padded.index_select(
        axis, torch.tensor([tensor.shape[axis] if i is None else i for i in indices])
    )


def fold(conv: nn.Module, norm: nn.Module | None = None) -> FoldedConv:
    """`conv` and then `norm` in evaluation mode. The result shares no memory with them."""
    assert isinstance(conv, nn.Conv2d | nn.Conv3d)
    if norm is None:
        bias = None if conv.bias is None else conv.bias.clone()
        return FoldedConv(conv.weight.clone(), bias, conv.stride, conv.groups)
    return FoldedConv(*fold_norm(conv.weight, conv.bias, norm), conv.stride, conv.groups)


def fold_norm(weight: Tensor, bias: Tensor | None, norm: nn.Module) -> tuple[Tensor, Tensor]:
    assert isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d)
    mean, var = norm.running_mean, norm.running_var
    assert mean is not None and var is not None
    fused = nn.utils.fuse_conv_bn_weights(weight, bias, mean, var, norm.eps, norm.weight, norm.bias)
    return fused[0].detach(), fused[1].detach()


def fold_all(module: nn.Module) -> list[FoldedConv]:
    """Each convolution in `module`, in order, folded with the batch norm that follows it."""
    layers: list[nn.Module | None] = [*module.modules(), None]
    return [
        fold(layer, after if isinstance(after, nn.BatchNorm2d | nn.BatchNorm3d) else None)
        for layer, after in pairwise(layers)
        if isinstance(layer, nn.Conv2d | nn.Conv3d)
    ]
