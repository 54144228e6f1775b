"""Pyramid pooling as a chain: a 5x5 maximum of a 5x5 maximum is a 9x9 one, and again 13x13."""

from typing import cast

import torch
from torch import Tensor, nn

from ...models.rtmpose import PyramidPooling


class ChainedPooling(nn.Module):
    def __init__(self, pooling: PyramidPooling) -> None:
        super().__init__()
        self.conv1, self.conv2 = pooling.conv1, pooling.conv2

    def forward(self, x: Tensor) -> Tensor:
        levels, size = [self.conv1(x)], PyramidPooling.KERNELS[0]
        for _ in PyramidPooling.KERNELS:
            levels.append(nn.functional.max_pool2d(levels[-1], size, 1, size // 2))
        return cast(Tensor, self.conv2(torch.cat(levels, dim=1)))
