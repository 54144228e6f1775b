"""Making YOWO's ablations, or YOWO with another 3D backbone, out of a trained network."""

from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import torch

from .clip_backbones import ClipBackboneConfig
from .yowo import Yowo, YowoConfig

Branches: TypeAlias = Literal["both", "2d", "3d"]

_MIXING_WEIGHT = "cfam.conv_bn_relu1.0.weight"


class Variation(NamedTuple):
    network: Yowo
    # The modules that the trained network had no weights for. They are as newly initialised.
    untrained: tuple[str, ...]


def varied_config(
    config: YowoConfig,
    branches: Branches | None = None,
    attention: bool = True,
    backbone_3d: ClipBackboneConfig | None = None,
) -> YowoConfig:
    """None keeps what `config` has. A branch that it lacks is added in its published form."""
    clip, has_image = backbone_3d or config.backbone_3d, config.has_image_branch
    if branches is not None:
        clip = None if branches == "2d" else clip or YowoConfig().backbone_3d
        has_image = branches != "3d"
    return replace(config, backbone_3d=clip, has_image_branch=has_image, has_attention=attention)


@torch.no_grad()
def vary(trained: Yowo, config: YowoConfig) -> Variation:
    """A network of `config`, from `varied_config`, with every weight of `trained` that fits it.

    Without a branch, it computes what `trained` does when that branch's features are zero.
    """
    before = trained.config
    if config == before:
        return Variation(trained, ())
    network = Yowo(config).train(trained.training)
    is_new = {
        "backbone_3d": config.backbone_3d not in (None, before.backbone_3d),
        "backbone_2d": config.has_image_branch and not before.has_image_branch,
        "cfam.sc": config.has_attention and not before.has_attention,
    }
    untrained = tuple(name for name, new in is_new.items() if new)
    source, target = trained.state_dict(), network.state_dict()
    for key, tensor in target.items():
        if key != _MIXING_WEIGHT and not key.startswith(untrained):
            tensor.copy_(source[key])
    old, new = (
        state[_MIXING_WEIGHT].tensor_split([owner.clip_width], 1)
        for state, owner in ((source, trained), (target, network))
    )
    for branch, columns, kept in zip(("backbone_3d", "backbone_2d"), new, old, strict=True):
        if columns.numel() and branch not in untrained:
            columns.copy_(kept)
    return Variation(network, untrained)
