"""Giving a trained detector another list of labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn

from ....models.yowo import ANCHORS, Yowo
from ....models.yowov2 import YowoV2
from ...lesson import shared_classes

_BOX_AND_CONFIDENCE = 5


@torch.no_grad()
def relabel(
    network: Yowo | YowoV2, old: Sequence[str] | None, new: Sequence[str], shares: Sequence[float]
) -> None:
    """Swap the class layers in place. A label that both lists have keeps its weights.

    Any other starts with no opinion: YOWOv2 gives everyone its entry of `shares`, the share of
    people who have the label. YOWO's last layer has no bias to hold that.
    """
    rows, kept = shared_classes("detector", old, new) if old else ([], [])
    if isinstance(network, YowoV2):
        network.config = replace(network.config, classes=len(new))
        for level, layer in enumerate(network.cls_preds):
            assert isinstance(layer, nn.Conv2d) and layer.bias is not None
            fresh = network.cls_preds[level] = _blank(layer, len(new))
            assert fresh.bias is not None
            fresh.bias.copy_(torch.tensor(shares).logit(eps=0.01))
            fresh.weight[kept], fresh.bias[kept] = layer.weight[rows], layer.bias[rows]
        return
    network.config = replace(network.config, classes=len(new))
    before = network.conv_final.weight.unflatten(0, (ANCHORS, -1))
    network.conv_final = _blank(network.conv_final, ANCHORS * (_BOX_AND_CONFIDENCE + len(new)))
    after = network.conv_final.weight.unflatten(0, (ANCHORS, -1))
    after[:, :_BOX_AND_CONFIDENCE] = before[:, :_BOX_AND_CONFIDENCE]
    after[:, _BOX_AND_CONFIDENCE:][:, kept] = before[:, _BOX_AND_CONFIDENCE:][:, rows]


def _blank(layer: nn.Conv2d, outputs: int) -> nn.Conv2d:
    blank = nn.Conv2d(layer.in_channels, outputs, 1, bias=layer.bias is not None)
    nn.init.zeros_(blank.weight)
    return blank
