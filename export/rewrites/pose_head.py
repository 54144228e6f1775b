"""RTMPose's 7x7 output convolution as a 7x1 one and a sum along rows.

On an 8x6 map with 17 outputs, the original runs almost wholly in ONNX Runtime's slow border path
and fills its channel blocks badly. With the horizontal taps as output channels it does neither.
"""

from typing import cast

import torch
from torch import Tensor, nn


class ColumnConv(nn.Module):
    def __init__(self, conv: nn.Conv2d, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.height, self.width = size_hw
        self.joints, inputs, _, self.taps = conv.weight.shape
        weight = conv.weight.detach().permute(0, 3, 1, 2)
        self.weight = nn.Parameter(weight.reshape(-1, inputs, self.taps, 1))
        self.bias = nn.Parameter(cast(Tensor, conv.bias).detach().view(-1, 1, 1))
        # Output column w is the sum over taps t of tap t's column w + t - taps // 2.
        columns, shifts = torch.arange(self.width), torch.arange(self.taps) - self.taps // 2
        picks = columns[:, None] == columns + shifts[:, None, None]
        self.shift_and_sum = nn.Parameter(picks.flatten(0, 1).to(weight))

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.conv2d(x, self.weight, padding=(self.taps // 2, 0))
        x = x.reshape(-1, self.joints, self.taps, self.height, self.width).transpose(2, 3)
        x = x.reshape(-1, self.joints, self.height, self.taps * self.width)
        return x @ self.shift_and_sum + self.bias
