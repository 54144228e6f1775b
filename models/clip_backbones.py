"""YOWO's 3D backbones: the published sizes, and telling them apart by their tensors."""

from typing import TypeAlias

from .checkpoint import Tensors, holds
from .mobilenet import MobileNet3d, MobileNetConfig, MobileNetV2Config
from .resnext import ResNeXt3d, ResNeXtConfig
from .shufflenet import ShuffleNet3d, ShuffleNetConfig, ShuffleNetV1, ShuffleNetV1Config

ClipBackbone: TypeAlias = ResNeXt3d | MobileNet3d | ShuffleNetV1 | ShuffleNet3d
ClipBackboneConfig: TypeAlias = (
    ResNeXtConfig | MobileNetConfig | MobileNetV2Config | ShuffleNetV1Config | ShuffleNetConfig
)

_RESNET_WIDTHS = (64, 128, 256, 512)

CLIP_BACKBONES: dict[str, ClipBackboneConfig] = {
    "resnext101": ResNeXtConfig(),
    "resnet18": ResNeXtConfig(64, _RESNET_WIDTHS, (2, 2, 2, 2), groups=1, expansion=1),
    "resnet50": ResNeXtConfig(64, _RESNET_WIDTHS, (3, 4, 6, 3), groups=1, expansion=4),
    "resnet101": ResNeXtConfig(64, _RESNET_WIDTHS, (3, 4, 23, 3), groups=1, expansion=4),
    "mobilenet_2x": MobileNetConfig(),
    "mobilenetv2_1x": MobileNetV2Config(),
    "shufflenet_2x": ShuffleNetV1Config(),
    "shufflenetv2_2x": ShuffleNetConfig(widths=(224, 488, 976), last=2048),
}
"""By the names that wei-tim/YOWO's configuration files use."""


def read_clip_backbone(tensors: Tensors, root: str) -> ClipBackboneConfig:
    if holds(tensors, f"{root}.features.0.banch2"):
        return ShuffleNetConfig.from_tensors_3d(tensors, root)
    if holds(tensors, f"{root}.features.1.conv"):
        return MobileNetV2Config.from_tensors(tensors, root)
    if holds(tensors, f"{root}.features"):
        return MobileNetConfig.from_tensors(tensors, root)
    if holds(tensors, f"{root}.conv1.1"):
        return ShuffleNetV1Config.from_tensors(tensors, root)
    return ResNeXtConfig.from_tensors(tensors, root)


def build_clip_backbone(config: ClipBackboneConfig) -> ClipBackbone:
    if isinstance(config, ResNeXtConfig):
        return ResNeXt3d(config)
    if isinstance(config, ShuffleNetConfig):
        return ShuffleNet3d(config)
    if isinstance(config, ShuffleNetV1Config):
        return ShuffleNetV1(config)
    return MobileNet3d(config)
