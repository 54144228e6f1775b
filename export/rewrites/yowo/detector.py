"""Splits a YOWO or YOWOv2 into a per-source history and a stateless trunk, both rewritten."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from ....models.clip_backbones import ClipBackbone
from ....models.layers import Lambda
from ....models.shufflenet import ShuffleNet2d
from ....models.yowo import Yowo
from ....models.yowov2 import YowoV2
from .. import Target
from ..folded_conv import FoldedConv, fold, fold_all
from .clip_branch import streamed_branch, whole_branch
from .folded_shuffle import FoldedShuffleNet2d, Order
from .fused_heads import FusedHeads
from .streamed_stem import ClipHistory, History


@torch.no_grad()
def rewrite_detector(
    network: Yowo | YowoV2, frames: int, size_hw: tuple[int, int], target: Target | None
) -> tuple[History, nn.Module]:
    """The history and the trunk for clips of `frames` frames. `network` is left as it is.

    With no target, or a clip too short to stream, they are the clip and the network.
    """
    streamed = target and streamed_branch(clip_backbone(network), frames, size_hw, target)
    if not target or not streamed:
        return ClipHistory(frames, size_hw), network
    history, clip = streamed
    trunk = (
        _YowoTrunk(network, clip.in_original_order())
        if isinstance(network, Yowo)
        else _YowoV2Trunk(network, clip, clip.order, target)
    )
    return history.eval(), trunk.eval()


@torch.no_grad()
def rewrite_clip_branch(network: Yowo | YowoV2, frames: int, target: Target | None) -> nn.Module:
    """The 3D backbone alone, from a list of frames to its features."""
    backbone = clip_backbone(network)
    if target is None:
        return nn.Sequential(Lambda(lambda clip: torch.stack(clip, 2)), backbone)
    return whole_branch(backbone, frames, target).in_original_order().eval()


@torch.no_grad()
def rewrite_key_frame_part(network: Yowo | YowoV2, target: Target | None) -> nn.Module:
    """All but the 3D backbone: from the key frame, and any clip features, to the raw output."""
    if target is None:
        return _KeyFramePart(network)
    if isinstance(network, Yowo):
        return _YowoTrunk(network, nn.Identity()).eval()
    order: Order = list(range(clip_backbone(network).width))
    return _YowoV2Trunk(network, nn.Identity(), order, target).eval()


def clip_backbone(network: Yowo | YowoV2) -> ClipBackbone:
    return next(module for module in network.modules() if isinstance(module, ClipBackbone))


class _KeyFramePart(nn.Module):
    def __init__(self, network: Yowo | YowoV2) -> None:
        super().__init__()
        self.network = network

    def forward(self, key_frame: Tensor, clip_features: Tensor | None = None) -> Tensor:
        network = self.network
        assert network.backbone_2d
        image_features = network.backbone_2d(key_frame)
        if isinstance(network, Yowo):
            return network.fuse(image_features, clip_features)
        assert clip_features is not None
        return network.fuse(image_features[0], image_features[1], clip_features)


class _YowoTrunk(nn.Module):
    def __init__(self, network: Yowo, clip: nn.Module) -> None:
        super().__init__()
        self.image, self.clip = deepcopy(network.backbone_2d), clip
        self.fusion = deepcopy(network.cfam[:-1])
        # No activation lies between the last two 1x1 convolutions, so they are one.
        (inner,), outer = fold_all(network.cfam[-1]), network.conv_final.weight.flatten(1)
        assert inner.bias is not None
        self.predictor = FoldedConv(torch.tensordot(outer, inner.weight, 1), outer @ inner.bias)

    def forward(self, key_frame: Tensor, planes: Tensor | None = None) -> Tensor:
        features = [] if planes is None else [self.clip(planes)]
        if self.image:
            features.append(self.image(key_frame))
        raw: Tensor = self.predictor(self.fusion(torch.cat(features, 1)))
        return raw


class _YowoV2Trunk(nn.Module):
    def __init__(self, network: YowoV2, clip: nn.Module, clip_order: Order, target: Target) -> None:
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
        self.heads = FusedHeads(network, clip_order, target)

    def forward(self, key_frame: Tensor, planes: Tensor) -> Tensor:
        c3, c4, c5 = self.image(key_frame)
        raw: Tensor = self.heads(self.pyramid(c3, c4, self.neck(c5)), self.clip(planes))
        return raw
