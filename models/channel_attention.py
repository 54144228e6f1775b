"""The channel attention that fuses the image and clip branches in YOWO and YOWOv2."""

import torch
from torch import Tensor, nn


class ChannelAttention(nn.Module):
    """Adds to each channel a mix of those that are least correlated with it.

    The YOWO paper describes softmax(G) of the Gram matrix G. The published weights were trained
    with softmax(rowmax(G) - G), which equals softmax(-G).
    """

    def __init__(self) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[1], x.shape[2] * x.shape[3])
        # G overflows FP16. Negating an operand leaves the product directly before the softmax,
        # which is the pattern that the FP16 conversion holds in FP32.
        weights = torch.softmax(rows @ -rows.transpose(1, 2), -1)
        return x + self.gamma * (weights @ rows).reshape(-1, *x.shape[1:])
