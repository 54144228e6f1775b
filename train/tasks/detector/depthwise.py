"""Depthwise 3D convolutions as sums of 2D ones, whose gradients a CPU finds much faster."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class PlanarDepthwise(TorchFunctionMode):
    """Within it, every depthwise `nn.Conv3d` on a CPU computes the same in the faster way."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.conv3d:
            x, weight, bias, stride, padding, dilation, groups = args
            if x.is_cpu and groups == x.shape[1] > 1 and bias is None and dilation[0] == 1:
                return _by_planes(x, weight, stride, padding, dilation)
        return func(*args, **(kwargs or {}))


def _by_planes(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    planes = functional.pad(x.transpose(1, 2), (0, 0) * 3 + (padding[0],) * 2)
    taps = weight.shape[2]
    reach = planes.shape[1] - taps + 1
    first, *rest = (
        functional.conv2d(
            planes[:, tap : tap + reach : stride[0]].flatten(0, 1),
            weight[:, :, tap],
            None,
            stride[1:],
            padding[1:],
            dilation[1:],
            x.shape[1],
        )
        for tap in range(taps)
    )
    return torch.unflatten(sum(rest, first), 0, (len(x), -1)).transpose(1, 2).contiguous()
