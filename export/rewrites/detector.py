"""Splits a YOWO or YOWOv2 into a per-source history and a stateless trunk, both rewritten."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from ...models.resnext import ResNeXt3d
from ...models.shufflenet import ShuffleNet2d, ShuffleNet3d
from ...models.yowo import Yowo
from ...models.yowov2 import YowoV2
from . import Target
from .flat_resnext import flat_resnext
from .folded_conv import FoldedConv, fold, fold_all
from .folded_shuffle import FoldedShuffleNet2d, Order, fold_shuffles
from .fused_heads import FusedHeads
from .history import ClipHistory, History
from .streamed_stem import StemHistory
from .time_axis import TimeAxis, mean_over_time

__all__ = ["History", "rewrite_detector"]


@torch.no_grad()
def rewrite_detector(
    network: Yowo | YowoV2, frames: int, size_hw: tuple[int, int], target: Target | None
) -> tuple[History, nn.Module]:
    """The history and the trunk for clips of `frames` frames. `network` is left as it is.

    With no target, or a clip shorter than the stem's kernel, they are the clip and the network.
    """
    backbone = next(m for m in network.modules() if isinstance(m, ResNeXt3d | ShuffleNet3d))
    if isinstance(backbone, ResNeXt3d):
        stem = fold(backbone.conv1, backbone.bn1)
    else:
        (stem,) = fold_all(backbone.conv1)
    if target is None or frames < stem.weight.shape[2]:
        return ClipHistory(frames, size_hw), network
    history = StemHistory(stem, frames, size_hw, target)
    clip = _ClipBranch(backbone, TimeAxis(frames, target), history.state_shapes[1])
    trunk = (
        _YowoTrunk(network, clip)
        if isinstance(network, Yowo)
        else _YowoV2Trunk(network, clip, target)
    )
    return history.eval(), trunk.eval()


class _ClipBranch(nn.Module):
    """The stem's planes in; the clip features out, with their channels in `self.order`."""

    def __init__(
        self, backbone: ResNeXt3d | ShuffleNet3d, time: TimeAxis, planes_shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.time, self.plane_hw = time, planes_shape[2:]
        self.stem_width = planes_shape[1] // time.depth
        self.order: Order = list(range(backbone.width))
        if isinstance(backbone, ResNeXt3d):
            self.layers = flat_resnext(backbone, time.halved())
        else:
            self.layers, (*_, self.order) = fold_shuffles(backbone, time.halved())

    def forward(self, planes: Tensor) -> Tensor:
        return mean_over_time(self.layers(self.time.pool(planes, self.stem_width, self.plane_hw)))


class _YowoTrunk(nn.Module):
    def __init__(self, network: Yowo, clip: _ClipBranch) -> None:
        super().__init__()
        self.image, self.clip = deepcopy(network.backbone_2d), clip
        self.fusion = deepcopy(network.cfam[:-1])
        # No activation lies between the last two 1x1 convolutions, so they are one.
        (inner,), outer = fold_all(network.cfam[-1]), network.conv_final.weight.flatten(1)
        assert inner.bias is not None
        self.predictor = FoldedConv(torch.tensordot(outer, inner.weight, 1), outer @ inner.bias)

    def forward(self, key_frame: Tensor, planes: Tensor) -> Tensor:
        features = torch.cat([self.clip(planes), self.image(key_frame)], 1)
        raw: Tensor = self.predictor(self.fusion(features))
        return raw


class _YowoV2Trunk(nn.Module):
    def __init__(self, network: YowoV2, clip: _ClipBranch, target: Target) -> None:
        super().__init__()
        self.image, self.neck, self.pyramid = (
            deepcopy(network.get_submodule(f"backbone_2d.backbone.{name}"))
            for name in ("backbone", "neck", "fpn")
        )
        if isinstance(self.image, ShuffleNet2d):
            self.image = FoldedShuffleNet2d(self.image, target)
            readers = "pyramid.cv4", "pyramid.cv2", "neck.cv1"
            for reader, order in zip(readers, self.image.orders, strict=True):
                path = f"{reader}.convs.0"
                self.set_submodule(path, fold(self.get_submodule(path)).with_inputs(order))
        self.clip = clip
        self.heads = FusedHeads(network, clip.order, target)

    def forward(self, key_frame: Tensor, planes: Tensor) -> Tensor:
        c3, c4, c5 = self.image(key_frame)
        raw: Tensor = self.heads(self.pyramid(c3, c4, self.neck(c5)), self.clip(planes))
        return raw
