"""The network that training starts from, and the parts of it that stay as they are."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import nn

from ....export.recipe import DetectorRecipe
from ....export.recipe_files import read_labels
from ....export.recipe_training import Training
from ....export.stages import load_detector
from ....export.variation import detector_to_train
from ....export.weights import fetch_weights
from ....models import CheckpointError, read_tensors
from ....models.yowo import Yowo, YowoConfig
from ....models.yowov2 import VARIANTS, YowoV2
from ....runtime.errors import ActedgeError

_PERSON_PRIOR = 0.01
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Start:
    network: Yowo | YowoV2
    # The labels that its class layers know. None where it is newly initialised.
    labels: list[str] | None
    # Whether "2d" and "3d", for each backbone that it has, come with trained weights.
    is_trained: dict[str, bool]
    # Every layer has trained weights, and the inputs that it was trained on.
    is_whole: bool


def starting_network(recipe: DetectorRecipe, training: Training) -> Start:
    settings = training.detector
    if settings.architecture and not training.from_scratch:
        raise ActedgeError("train.detector.architecture needs train.from_scratch = true.")
    if recipe.convention and not settings.architecture:
        raise ActedgeError(
            "The recipe's detector is an ONNX file, which cannot be trained. "
            "Start from a recipe with a YOWO or YOWOv2 checkpoint, such as `ava`."
        )
    given: Yowo | YowoV2
    if settings.architecture:
        is_yowo = settings.architecture == "yowo"
        given = Yowo(YowoConfig()) if is_yowo else YowoV2(VARIANTS[settings.architecture])
    else:
        given = load_detector(recipe)
    network = detector_to_train(given, recipe)
    labels = None
    if training.from_scratch:
        network = _initialised(network)
    else:
        labels = read_labels(recipe.labels, network.config.classes, "detector")
    is_trained = {}
    if network.backbone_2d:
        is_trained["2d"] = bool(labels and given.backbone_2d)
    if network.backbone_3d:
        is_trained["3d"] = bool(labels) and network.config.backbone_3d == given.config.backbone_3d
    if settings.backbone_3d_weights:
        _load_clip_backbone(network, settings.backbone_3d_weights)
        is_trained["3d"] = True
    for name in settings.freeze:
        if not is_trained.get(name):
            raise ActedgeError(
                f"train.detector.freeze names `{name}`, but there is no trained {name} backbone."
            )
        network.get_submodule(f"backbone_{name}").requires_grad_(False)
    is_whole = network is given and not settings.backbone_3d_weights
    if is_whole:
        _hold_foundations(network)
    return Start(network, labels, is_trained, is_whole)


def _initialised(like: Yowo | YowoV2) -> Yowo | YowoV2:
    if isinstance(like, Yowo):
        return Yowo(like.config)
    network = YowoV2(like.config)
    # Otherwise the first steps are spent on learning that most cells are empty.
    for name, parameter in network.conf_preds.named_parameters():
        if name.endswith("bias"):
            nn.init.constant_(parameter, math.log(_PERSON_PRIOR / (1 - _PERSON_PRIOR)))
    return network


def _load_clip_backbone(network: Yowo | YowoV2, location: str) -> None:
    backbone = network.backbone_3d[0] if isinstance(network, YowoV2) else network.backbone_3d
    if backbone is None:
        raise ActedgeError("train.detector.backbone_3d_weights is set, but there is no 3D branch.")
    path = fetch_weights(location)
    try:
        tensors = read_tensors(path)
    except CheckpointError as error:
        raise ActedgeError(str(error)) from error
    for key, target in backbone.state_dict().items():
        if target.is_floating_point():
            if key not in tensors or tensors[key].shape != target.shape:
                raise ActedgeError(
                    f"{path} does not fit the detector's 3D backbone: it has no tensor {key} of "
                    f"shape {list(target.shape)}."
                )
            target.copy_(tensors[key].detach())


def _hold_foundations(network: Yowo | YowoV2) -> None:
    """Freeze the batch norms, and the first layer of each backbone.

    A few clips give poor statistics. The first layers find edges and motion whatever the labels
    are, and their gradients are the dearest in the network.
    """
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.requires_grad_(False)
    for backbone in filter(None, (network.backbone_2d, network.backbone_3d)):
        next(m for m in backbone.modules() if isinstance(m, _CONVOLUTIONS)).requires_grad_(False)


@torch.no_grad()
def typical_weight(network: nn.Module) -> float:
    """The median, over the convolutions, of the root mean square of their weights."""
    layers = (module for module in network.modules() if isinstance(module, _CONVOLUTIONS))
    return float(torch.stack([layer.weight.square().mean() for layer in layers]).median().sqrt())
