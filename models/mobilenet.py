"""The 3D MobileNet and MobileNetV2 of Köpüklü et al. (2019), as clip branches of YOWO."""

from dataclasses import dataclass

from torch import Tensor, nn

from .checkpoint import Tensors, count_children, out_channels
from .layers import conv_bn, named, stem_3d

# The blocks, counted from 1, that halve time and space. No tensor shows a stride.
_STRIDED = (1, 2, 4, 6)
_STRIDED_V2 = (2, 4, 7, 14)
_EXPANSION = 6


@dataclass(frozen=True)
class MobileNetConfig:
    """The 2.0x network by default. `widths` are the outputs of its 13 blocks."""

    stem: int = 64
    widths: tuple[int, ...] = (128, 256, 256, 512, 512, *[1024] * 6, 2048, 2048)

    @classmethod
    def from_tensors(cls, tensors: Tensors, root: str) -> "MobileNetConfig":
        blocks = range(1, _count_features(tensors, root, 14))
        return cls(
            stem=out_channels(tensors, f"{root}.features.0.0"),
            widths=tuple(out_channels(tensors, f"{root}.features.{i}.conv2") for i in blocks),
        )


@dataclass(frozen=True)
class MobileNetV2Config:
    """The 1.0x network by default. `widths` are the outputs of its 17 blocks."""

    stem: int = 32
    widths: tuple[int, ...] = (16, 24, 24, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320)
    last: int = 1280

    @classmethod
    def from_tensors(cls, tensors: Tensors, root: str) -> "MobileNetV2Config":
        last = _count_features(tensors, root, 19) - 1
        projections = (f"{root}.features.{i}.conv.{3 if i == 1 else 6}" for i in range(1, last))
        return cls(
            stem=out_channels(tensors, f"{root}.features.0.0"),
            widths=tuple(out_channels(tensors, layer) for layer in projections),
            last=out_channels(tensors, f"{root}.features.{last}.0"),
        )


def _count_features(tensors: Tensors, root: str, expected: int) -> int:
    if (count := count_children(tensors, f"{root}.features")) != expected:
        raise ValueError(f"{root}.features has {count} MobileNet blocks; expected {expected}")
    return count


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expands: bool) -> None:
        super().__init__()
        inner = _EXPANSION * inputs if expands else inputs
        self.adds_input = stride == 1 and inputs == outputs
        self.conv = nn.Sequential(
            *([*conv_bn(3, inputs, inner), nn.ReLU6(inplace=True)] if expands else []),
            *conv_bn(3, inner, inner, 3, stride, groups=inner),
            nn.ReLU6(inplace=True),
            *conv_bn(3, inner, outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.conv(x)
        return x + branch if self.adds_input else branch


class MobileNet3d(nn.Module):
    """Either version. A clip in; a map at stride 32 out, averaged over what is left of time."""

    def __init__(self, config: MobileNetConfig | MobileNetV2Config) -> None:
        super().__init__()
        if isinstance(config, MobileNetV2Config):
            self.width, self.features = config.last, _inverted_residuals(config)
        else:
            self.width, self.features = config.widths[-1], _separable_blocks(config)

    def forward(self, clip: Tensor) -> Tensor:
        volume: Tensor = self.features(clip)
        return volume.mean(2)


def _separable_blocks(config: MobileNetConfig) -> nn.Sequential:
    features, inputs = nn.Sequential(stem_3d(config.stem, nn.ReLU(inplace=True))), config.stem
    for number, width in enumerate(config.widths, 1):
        conv1, bn1 = conv_bn(3, inputs, inputs, 3, 2 if number in _STRIDED else 1, groups=inputs)
        conv2, bn2 = conv_bn(3, inputs, width)
        relu1, relu2 = nn.ReLU(inplace=True), nn.ReLU(inplace=True)
        features.append(named(conv1=conv1, bn1=bn1, relu1=relu1, conv2=conv2, bn2=bn2, relu2=relu2))
        inputs = width
    return features


def _inverted_residuals(config: MobileNetV2Config) -> nn.Sequential:
    features, inputs = nn.Sequential(stem_3d(config.stem, nn.ReLU6(inplace=True))), config.stem
    for number, width in enumerate(config.widths, 1):
        stride = 2 if number in _STRIDED_V2 else 1
        features.append(InvertedResidual(inputs, width, stride, expands=number > 1))
        inputs = width
    return features.append(nn.Sequential(*conv_bn(3, inputs, config.last), nn.ReLU6(inplace=True)))
