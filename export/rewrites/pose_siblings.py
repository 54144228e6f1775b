"""A CSP layer's two 1x1 units read the same input, so they can be one kernel."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ...models.rtmpose import CspLayer


class MergedCspLayer(nn.Module):
    def __init__(self, layer: CspLayer) -> None:
        super().__init__()
        convs = [fuse_conv_bn_eval(u.conv, u.bn) for u in (layer.main_conv, layer.short_conv)]
        self.widths = [conv.out_channels for conv in convs]
        self.weight = nn.Parameter(torch.cat([conv.weight for conv in convs]))
        self.bias = nn.Parameter(torch.cat([cast(Tensor, conv.bias) for conv in convs]))
        self.blocks, self.attention = layer.blocks, layer.attention
        self.final_conv = layer.final_conv

    def forward(self, x: Tensor) -> Tensor:
        both = nn.functional.silu(nn.functional.conv2d(x, self.weight, self.bias))
        main, short = torch.split(both, self.widths, dim=1)
        both = torch.cat([self.blocks(main), short], dim=1)
        return cast(Tensor, self.final_conv(self.attention(both)))
