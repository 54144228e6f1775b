"""YOWO (Köpüklü, Wei and Rigoll, 2019), with the tensor names of wei-tim/YOWO's checkpoints."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from .checkpoint import Tensors, holds, out_channels
from .clip_backbones import ClipBackboneConfig, build_clip_backbone, read_clip_backbone
from .darknet import Darknet
from .layers import ChannelAttention, conv_bn_relu, named
from .resnext import ResNeXtConfig

ANCHORS = 5


@dataclass(frozen=True)
class YowoConfig:
    """The published network by default. Darknet's widths are multiples of `darknet_stem`.

    The ablations have no `backbone_3d`, no image branch or no attention.
    """

    classes: int = 24
    backbone_3d: ClipBackboneConfig | None = field(default_factory=ResNeXtConfig)
    darknet_stem: int = 32
    darknet_outputs: int = 425
    fusion_width: int = 1024
    has_image_branch: bool = True
    has_attention: bool = True

    def __post_init__(self) -> None:
        if not (self.backbone_3d or self.has_image_branch):
            raise ValueError("it has neither backbone_2d nor backbone_3d")

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "YowoConfig":
        """Read the architecture from a state dict. A missing tensor raises KeyError."""
        outputs = out_channels(tensors, "conv_final")
        if outputs % ANCHORS or outputs // ANCHORS <= 5:
            raise ValueError(f"conv_final has {outputs} outputs; expected 5 * (5 + classes)")
        has_clip_branch = holds(tensors, "backbone_3d")
        config = cls(
            classes=outputs // ANCHORS - 5,
            backbone_3d=read_clip_backbone(tensors, "backbone_3d") if has_clip_branch else None,
            fusion_width=out_channels(tensors, "cfam.conv_out.1"),
            has_image_branch=holds(tensors, "backbone_2d"),
            has_attention=holds(tensors, "cfam.sc"),
        )
        if not config.has_image_branch:
            return config
        return replace(
            config,
            darknet_stem=out_channels(tensors, "backbone_2d.models.0.conv1"),
            darknet_outputs=out_channels(tensors, "backbone_2d.models.30.conv23"),
        )


class Yowo(nn.Module):
    """Clips `[B, 3, T, H, W]` in, oldest frame first; `[B, 5 * (5 + classes), H/32, W/32]` out.

    Each of the five anchors holds a raw box, an objectness logit and class logits. The branch that
    an ablation lacks is None.
    """

    def __init__(self, config: YowoConfig) -> None:
        super().__init__()
        self.config = config
        image_width = config.darknet_outputs if config.has_image_branch else 0
        self.backbone_2d = Darknet(config.darknet_stem, image_width) if image_width else None
        self.backbone_3d = build_clip_backbone(config.backbone_3d) if config.backbone_3d else None
        self.clip_width = self.backbone_3d.width if self.backbone_3d else 0
        fused, width = self.clip_width + image_width, config.fusion_width
        self.cfam = named(
            conv_bn_relu1=conv_bn_relu(fused, width, 1),
            conv_bn_relu2=conv_bn_relu(width, width, 3),
            sc=ChannelAttention() if config.has_attention else nn.Identity(),
            conv_bn_relu3=conv_bn_relu(width, width, 3),
            conv_out=nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(width, width, 1)),
        )
        self.conv_final = nn.Conv2d(width, ANCHORS * (5 + config.classes), 1, bias=False)

    def forward(self, clip: Tensor) -> Tensor:
        return self.fuse(
            self.backbone_2d(clip[:, :, -1]) if self.backbone_2d else None,
            self.backbone_3d(clip) if self.backbone_3d else None,
        )

    def fuse(self, image_features: Tensor | None, clip_features: Tensor | None) -> Tensor:
        """Everything after the two branches."""
        features = [each for each in (clip_features, image_features) if each is not None]
        raw: Tensor = self.conv_final(self.cfam(torch.cat(features, 1)))
        return raw
