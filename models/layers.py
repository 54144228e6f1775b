"""The channel attention that fuses the image and clip branches in YOWO and YOWOv2."""

import torch
from torch import Tensor, nn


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
    def __init__(self) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled(x.device.type):
            # The Gram matrix overflows FP16, and the softmax magnifies bfloat16's rounding.
            with torch.autocast(x.device.type, enabled=False):
                return self.forward(x.float())
        return x + self.gamma * attend(x, x.shape[1])
