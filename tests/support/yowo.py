"""YOWO and YOWOv2 networks for tests: the golden ones, and very narrow ones that need no data."""

from dataclasses import replace

import numpy as np
import torch

from actedge.models.clip_backbones import CLIP_BACKBONES
from actedge.models.mobilenet import MobileNetConfig, MobileNetV2Config
from actedge.models.resnext import ResNeXtConfig
from actedge.models.shufflenet import ShuffleNetConfig, ShuffleNetV1Config
from actedge.models.yowo import Yowo, YowoConfig
from actedge.models.yowov2 import VARIANTS, YowoV2, YowoV2Config
from actedge.models.yowov2_image import ElanConfig
from tests.support.synthetic import fill_weights

NARROW_RESNEXT = ResNeXtConfig(stem=8, widths=(8, 8, 16, 16), depths=(2, 1, 2, 2), groups=4)
NARROW_SHUFFLENET = ShuffleNetConfig(stem=6, widths=(12, 20, 28), depths=(2, 4, 1))
NARROW_CLIP_BACKBONES = {
    "resnext": NARROW_RESNEXT,
    "resnet18": ResNeXtConfig(4, (4, 8, 12, 16), (1, 2, 1, 2), groups=1, expansion=1),
    "resnet50": ResNeXtConfig(4, (4, 4, 8, 8), (1, 2, 1, 1), groups=1, expansion=4),
    "mobilenet": MobileNetConfig(4, (8, 8, 8, 12, 12, *[16] * 8)),
    "mobilenetv2": MobileNetV2Config(4, (2, 3, 3, 4, 4, 4, *[5] * 4, *[6] * 3, 7, 7, 7, 8), 16),
    "shufflenet": ShuffleNetV1Config(6, (24, 36, 48), (2, 1, 2)),
    "shufflenetv2": replace(NARROW_SHUFFLENET, last=16),
}
NARROW_BACKBONES = {
    "nano": (NARROW_SHUFFLENET, NARROW_SHUFFLENET),
    "tiny": (ElanConfig(large=False, stem=4), NARROW_SHUFFLENET),
    "large": (ElanConfig(large=True, stem=2), NARROW_RESNEXT),
}


def golden_case(test_data, variant):
    """The stored arrays of a variant such as "v2_nano_ucf24" or "v1_resnext101_ava"."""
    return dict(np.load(test_data / "reference/yowo/golden" / f"{variant}.npz"))


def blank_network(variant, classes):
    version, size = variant.rpartition("_")[0].split("_", 1)
    if version == "v1":
        return Yowo(YowoConfig(classes, CLIP_BACKBONES[size]))
    return YowoV2(replace(VARIANTS[size], classes=classes))


def golden_network(test_data, variant):
    golden = golden_case(test_data, variant)
    network = blank_network(variant, int(golden["num_classes"]))
    return fill_weights(network, float(golden["g1"]), float(golden["g2"]))


def with_measured_norms(network, clips):
    """With the batch norms' statistics of `clips`, no deep network goes numb to its input."""
    torch.optim.swa_utils.update_bn([clips], network)
    return network.eval()


def tiny_yowo(classes=3, backbone="resnext", **ablations):
    """Takes values of 0 to 1. `backbone` is a key of NARROW_CLIP_BACKBONES, or None for 2D only."""
    config = YowoConfig(
        classes, backbone and NARROW_CLIP_BACKBONES[backbone], 2, 9, 16, **ablations
    )
    return fill_weights(Yowo(config), g2=1.6)


def tiny_yowov2(classes=3, style="nano"):
    """Takes values of 0 to 255. `style` is "nano", "tiny" or "large"."""
    config = YowoV2Config(classes, *NARROW_BACKBONES[style], 8, 8, 12)
    return fill_weights(YowoV2(config), g2=1.35)
