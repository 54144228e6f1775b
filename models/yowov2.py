"""YOWOv2 (Yang and Dai, 2023), with the tensor names of the checkpoints of yjh0410/YOWOv2."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from .checkpoint import Tensors, holds, out_channels
from .layers import ChannelAttention, named
from .resnext import ResNeXt3d, ResNeXtConfig
from .shufflenet import ShuffleNet3d, ShuffleNetConfig
from .yowov2_image import ElanConfig, ImageBranch, unit_style
from .yowov2_layers import UnitStyle


@dataclass(frozen=True)
class YowoV2Config:
    """Nano by default. A ShuffleNet as `backbone_2d` also makes the pyramid and heads separable."""

    classes: int = 24
    backbone_2d: ShuffleNetConfig | ElanConfig = field(default_factory=ShuffleNetConfig)
    backbone_3d: ShuffleNetConfig | ResNeXtConfig = field(default_factory=ShuffleNetConfig)
    pyramid_width: int = 64
    feature_width: int = 64
    head_width: int = 64

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "YowoV2Config":
        """Read the architecture from a state dict. A missing tensor raises KeyError."""
        image, clip = "backbone_2d.backbone", "backbone_3d.backbone"
        return cls(
            classes=out_channels(tensors, "cls_preds.0"),
            backbone_2d=_read_image_trunk(tensors, f"{image}.backbone"),
            backbone_3d=(
                ResNeXtConfig.from_tensors(tensors, clip)
                if f"{clip}.conv1.weight" in tensors
                else ShuffleNetConfig.from_tensors_3d(tensors, clip)
            ),
            pyramid_width=out_channels(tensors, f"{image}.fpn.cv3.convs.0"),
            feature_width=out_channels(tensors, f"{image}.fpn.out_layers.0.convs.0"),
            head_width=out_channels(tensors, "cls_channel_encoders.0.fuse_convs.5"),
        )


def _read_image_trunk(tensors: Tensors, root: str) -> ShuffleNetConfig | ElanConfig:
    if holds(tensors, f"{root}.conv1"):
        return ShuffleNetConfig.from_tensors_2d(tensors, root)
    if holds(tensors, f"{root}.layer_1.convs"):
        return ElanConfig(large=False, stem=out_channels(tensors, f"{root}.layer_1.convs.0"))
    return ElanConfig(large=True, stem=out_channels(tensors, f"{root}.layer_1.0.convs.0"))


_SHUFFLENET_2X = ShuffleNetConfig(widths=(224, 488, 976))

VARIANTS = {
    "nano": YowoV2Config(),
    "tiny": YowoV2Config(24, ElanConfig(large=False), _SHUFFLENET_2X),
    "medium": YowoV2Config(24, ElanConfig(large=True), _SHUFFLENET_2X, 128, 256, 128),
    "large": YowoV2Config(24, ElanConfig(large=True), ResNeXtConfig(), 128, 256, 256),
}
"""The published sizes, with the 24 classes of UCF101-24."""


class ChannelEncoder(nn.Module):
    """Fuses one level's image features with the clip's."""

    def __init__(self, unit: UnitStyle, inputs: int, width: int) -> None:
        super().__init__()
        self.fuse_convs = nn.Sequential(
            unit(inputs, width),
            unit(width, width, 3),
            ChannelAttention(),
            unit(width, width, 3),
            nn.Dropout(0.1),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, image_features: Tensor, clip_features: Tensor) -> Tensor:
        fused: Tensor = self.fuse_convs(torch.cat([image_features, clip_features], 1))
        return fused


class YowoV2(nn.Module):
    """Clips `[B, 3, T, H, W]` in, oldest frame first; `[B, cells, 1 + classes + 4]` out.

    A cell holds a confidence logit, class logits and a raw box. Levels come in the order of
    `strides`, and their cells row by row.
    """

    strides = (8, 16, 32)

    def __init__(self, config: YowoV2Config) -> None:
        super().__init__()
        self.config = config
        image = ImageBranch(config.backbone_2d, config.pyramid_width, config.feature_width)
        clip = (
            ResNeXt3d(config.backbone_3d)
            if isinstance(config.backbone_3d, ResNeXtConfig)
            else ShuffleNet3d(config.backbone_3d)
        )
        self.backbone_2d = named(backbone=image)
        self.backbone_3d = named(backbone=clip)

        unit, width = unit_style(config.backbone_2d), config.head_width
        dense, fused = UnitStyle(unit.silu), config.feature_width + clip.width
        self.cls_channel_encoders, self.reg_channel_encoders = (
            nn.ModuleList(ChannelEncoder(dense, fused, width) for _ in self.strides)
            for _ in range(2)
        )
        self.heads = nn.ModuleList(
            nn.ModuleDict({name: unit.pair(width, width) for name in ("cls_head", "reg_head")})
            for _ in self.strides
        )
        self.conf_preds, self.cls_preds, self.reg_preds = (
            nn.ModuleList(nn.Conv2d(width, outputs, 1) for _ in self.strides)
            for outputs in (1, config.classes, 4)
        )

    def forward(self, clip: Tensor) -> Tensor:
        cls_features, reg_features = self.backbone_2d(clip[:, :, -1])
        return self.fuse(cls_features, reg_features, self.backbone_3d(clip))

    def fuse(
        self, cls_features: list[Tensor], reg_features: list[Tensor], clip_features: Tensor
    ) -> Tensor:
        """Everything after the two branches."""
        levels = []
        for level, stride in enumerate(self.strides):
            motion = clip_features
            if stride < 32:
                motion = functional.interpolate(motion, scale_factor=32 // stride)
            cls = self.cls_channel_encoders[level](cls_features[level], motion)
            reg = self.reg_channel_encoders[level](reg_features[level], motion)
            cls = self.heads[level].get_submodule("cls_head")(cls)
            reg = self.heads[level].get_submodule("reg_head")(reg)
            maps = torch.cat(
                [
                    self.conf_preds[level](reg),
                    self.cls_preds[level](cls),
                    self.reg_preds[level](reg),
                ],
                1,
            )
            levels.append(maps.reshape(-1, maps.shape[1], maps.shape[2] * maps.shape[3]))
        return torch.cat(levels, 2).transpose(1, 2)
