"""YOWO (Köpüklü, Wei and Rigoll, 2019), with the tensor names of wei-tim/YOWO's checkpoints."""

from collections import OrderedDict
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from .channel_attention import ChannelAttention
from .darknet import Darknet
from .resnext import ResNeXt3d, ResNeXtConfig
from .tensor_shapes import Tensors, out_channels

ANCHORS = 5

# A tensor that gives away each of the other 3D backbones that YOWO can be trained with.
_OTHER_BACKBONES = {
    "features.0.banch1.0.weight": "ShuffleNetV2",
    "features.1.conv.0.weight": "MobileNetV2",
    "features.1.conv1.weight": "MobileNet",
    "conv1.0.weight": "ShuffleNet",
}


@dataclass(frozen=True)
class YowoConfig:
    """The published network by default. Darknet's widths are multiples of `darknet_stem`."""

    classes: int = 24
    backbone_3d: ResNeXtConfig = field(default_factory=ResNeXtConfig)
    darknet_stem: int = 32
    darknet_outputs: int = 425
    fusion_width: int = 1024

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "YowoConfig":
        """Read the architecture from a state dict. A missing tensor raises KeyError."""
        outputs = out_channels(tensors, "conv_final")
        if outputs % ANCHORS or outputs // ANCHORS <= 5:
            raise ValueError(f"conv_final has {outputs} outputs; expected 5 * (5 + classes)")
        return cls(
            classes=outputs // ANCHORS - 5,
            backbone_3d=_read_backbone_3d(tensors),
            darknet_stem=out_channels(tensors, "backbone_2d.models.0.conv1"),
            darknet_outputs=out_channels(tensors, "backbone_2d.models.30.conv23"),
            fusion_width=out_channels(tensors, "cfam.conv_out.1"),
        )


def _read_backbone_3d(tensors: Tensors) -> ResNeXtConfig:
    others = (name for key, name in _OTHER_BACKBONES.items() if f"backbone_3d.{key}" in tensors)
    name = next(others, None)
    if name is None:
        config = ResNeXtConfig.from_tensors(tensors, "backbone_3d")
        if config.groups > 1:
            return config
        convs_per_block = 3 if "backbone_3d.layer1.0.conv3.weight" in tensors else 2
        name = f"ResNet-{convs_per_block * sum(config.depths) + 2}"
    raise ValueError(f"this YOWO has a 3D {name} backbone; only ResNeXt is supported")


def _conv_bn_relu(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, 1, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Yowo(nn.Module):
    """Clips `[B, 3, T, H, W]` in, oldest frame first; `[B, 5 * (5 + classes), H/32, W/32]` out.

    Each of the five anchors holds a raw box, an objectness logit and class logits.
    """

    def __init__(self, config: YowoConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone_2d = Darknet(config.darknet_stem, config.darknet_outputs)
        self.backbone_3d = ResNeXt3d(config.backbone_3d)
        fused, width = self.backbone_3d.width + config.darknet_outputs, config.fusion_width
        self.cfam = nn.Sequential(
            OrderedDict(
                conv_bn_relu1=_conv_bn_relu(fused, width, 1),
                conv_bn_relu2=_conv_bn_relu(width, width, 3),
                sc=ChannelAttention(),
                conv_bn_relu3=_conv_bn_relu(width, width, 3),
                conv_out=nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(width, width, 1)),
            )
        )
        self.conv_final = nn.Conv2d(width, ANCHORS * (5 + config.classes), 1, bias=False)

    def forward(self, clip: Tensor) -> Tensor:
        return self.fuse(self.backbone_2d(clip[:, :, -1]), self.backbone_3d(clip))

    def fuse(self, image_features: Tensor, clip_features: Tensor) -> Tensor:
        """Everything after the two branches."""
        raw: Tensor = self.conv_final(self.cfam(torch.cat([clip_features, image_features], 1)))
        return raw
