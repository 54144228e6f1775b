"""Layers that several networks share."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def named(**layers: nn.Module) -> nn.Sequential:
    """Layers in a row, under the names that a checkpoint has for them."""
    return nn.Sequential(OrderedDict(layers))


def conv_bn(
    dims: int,
    inputs: int,
    outputs: int,
    kernel: int = 1,
    stride: int = 1,
    groups: int = 1,
    eps: float = 1e-5,
) -> list[nn.Module]:
    conv, norm = (nn.Conv2d, nn.BatchNorm2d) if dims == 2 else (nn.Conv3d, nn.BatchNorm3d)
    return [
        conv(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        norm(outputs, eps),
    ]


def conv_bn_relu(inputs: int, outputs: int, kernel: int = 1, groups: int = 1) -> nn.Sequential:
    layers = conv_bn(2, inputs, outputs, kernel, groups=groups)
    return nn.Sequential(*layers, nn.ReLU(inplace=True))


def stem_3d(width: int, activation: nn.Module) -> nn.Sequential:
    conv = nn.Conv3d(3, width, 3, (1, 2, 2), 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm3d(width), activation)


class Lambda(nn.Module):
    """A function with no weights of its own, where a module is needed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


class Scale(nn.Module):
    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale


def attend(x: Tensor, width: int) -> Tensor:
    """For each channel, a mix of those least correlated with it, among each `width` channels.

    The YOWO paper describes softmax(G) of the Gram matrix G. The published weights were trained
    with softmax(rowmax(G) - G), which equals softmax(-G).
    """
    rows = x.reshape(-1, width, x.shape[2] * x.shape[3])
    # G overflows FP16. Negating an operand leaves the product directly before the softmax, which
    # is the pattern that the FP16 conversion holds in FP32.
    weights = torch.softmax(rows @ -rows.transpose(1, 2), -1)
    return (weights @ rows).reshape(-1, *x.shape[1:])


class ChannelAttention(nn.Module):
    """Fuses the image and clip branches in YOWO and YOWOv2."""

    def __init__(self) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled(x.device.type):
            # The Gram matrix overflows FP16, and the softmax magnifies bfloat16's rounding.
            with torch.autocast(x.device.type, enabled=False):
                return self.forward(x.float())
        return x + self.gamma * attend(x, x.shape[1])


class Projection2d(nn.Conv2d):
    """A strided 1x1 convolution, as in a residual block's shortcut, that is safe to train.

    With AVX-512 and several threads, PyTorch 2.13's backward pass of such a convolution corrupts
    the heap if its input is narrow and channels-last. Skipping elements first, and then convolving
    with no stride, computes the same in another kernel. Inference and export keep the one step.
    """

    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int], bias: bool) -> None:
        super().__init__(inputs, outputs, 1, stride, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if _may_need_gradients():
            return functional.conv2d(_subsampled(x, self.stride), self.weight, self.bias)
        return super().forward(x)


class Projection3d(nn.Conv3d):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if _may_need_gradients():
            # With every argument, as `nn.Conv3d` passes them to training's function modes.
            kept, ones = _subsampled(x, self.stride), (1, 1, 1)
            return functional.conv3d(kept, self.weight, self.bias, ones, (0, 0, 0), ones, 1)
        return super().forward(x)


def _may_need_gradients() -> bool:
    tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return torch.is_grad_enabled() and not tracing


def _subsampled(x: Tensor, stride: Sequence[int]) -> Tensor:
    return x[tuple(slice(None, None, step) for step in (1, 1, *stride))]
