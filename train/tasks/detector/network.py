"""The network that training starts from: its weights, its frozen parts and its class layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from ....common.errors import ActedgeError
from ....export.recipe.schema import DetectorRecipe, Training
from ....export.recipe.weights import fetch_weights, read_labels
from ....export.stages.ablation import detector_to_train
from ....export.stages.detector import load_detector
from ....models.checkpoint import read_tensors
from ....models.yowo import ANCHORS, Yowo, YowoConfig
from ....models.yowov2 import VARIANTS, YowoV2
from ....runtime.results import Floats
from ...data.classes import shared_classes

_PERSON_PRIOR = 0.01
# A confidence of 0.05. Much lower, and the squared error of a sigmoid has no gradient left.
_STAND_IN_BIAS = 3.0
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d)
_BOX_AND_CONFIDENCE = 5


@dataclass(frozen=True)
class InitialDetector:
    network: Yowo | YowoV2
    # The labels that its class layers know. None where it is newly initialised.
    labels: list[str] | None
    # Whether "2d" and "3d", for each backbone that it has, come with trained weights.
    is_trained: dict[str, bool]
    # Every layer has trained weights, and the inputs that it was trained on.
    is_whole: bool


def initial_detector(recipe: DetectorRecipe, training: Training) -> InitialDetector:
    settings = training.detector
    if settings.architecture and not training.from_scratch:
        raise ActedgeError("train.detector.architecture needs train.from_scratch = true.")
    if recipe.convention and not training.from_scratch:
        raise ActedgeError(
            "The recipe's detector is an ONNX file, which cannot be trained. "
            "Start from a recipe with a YOWO or YOWOv2 checkpoint, such as `ava`."
        )
    given: Yowo | YowoV2
    if settings.architecture or recipe.convention or not recipe.weights:
        name = settings.architecture or ("yowo" if recipe.anchors or recipe.backbone_3d else "nano")
        given = Yowo(YowoConfig()) if name == "yowo" else YowoV2(VARIANTS[name])
    else:
        given = load_detector(recipe)
    network = detector_to_train(given, recipe)
    labels = None
    if training.from_scratch:
        network = Yowo(network.config) if isinstance(network, Yowo) else YowoV2(network.config)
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
    for branch in settings.freeze:
        if not is_trained.get(branch):
            raise ActedgeError(
                f"train.detector.freeze names `{branch}`, "
                f"but there is no trained {branch} backbone."
            )
        network.get_submodule(f"backbone_{branch}").requires_grad_(False)
    is_whole = network is given and not settings.backbone_3d_weights
    if is_whole:
        _hold_foundations(network)
    return InitialDetector(network, labels, is_trained, is_whole)


@torch.no_grad()
def set_priors(network: Yowo | YowoV2, sizes: Floats) -> None:
    """Save a new network from having to learn that few cells hold a person, and of what size."""
    if isinstance(network, Yowo):
        # Its anchors give the size. Its last layer has no bias, so one input stands in for that.
        network.get_parameter("cfam.conv_out.1.bias")[0] = _STAND_IN_BIAS
        weights = network.conv_final.weight.unflatten(0, (ANCHORS, -1))
        weights[:, :, 0] = 0
        weights[:, 4, 0] = -1
        return
    usual = torch.from_numpy(np.median(sizes, axis=0))
    for level, stride in enumerate(network.strides):
        odds = _PERSON_PRIOR / (1 - _PERSON_PRIOR)
        network.get_parameter(f"conf_preds.{level}.bias").fill_(math.log(odds))
        network.get_parameter(f"reg_preds.{level}.bias")[2:] = (usual / stride).log()


def _load_clip_backbone(network: Yowo | YowoV2, location: str) -> None:
    backbone = network.backbone_3d[0] if isinstance(network, YowoV2) else network.backbone_3d
    if backbone is None:
        raise ActedgeError("train.detector.backbone_3d_weights is set, but there is no 3D branch.")
    path = fetch_weights(location)
    tensors = read_tensors(path)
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
    # Summed in double precision, so that a run resumes at the same rate on any number of threads.
    squares = [layer.weight.double().square().mean().float() for layer in layers]
    return float(torch.stack(squares).median().sqrt())


@torch.no_grad()
def relabel(
    network: Yowo | YowoV2, old: Sequence[str] | None, new: Sequence[str], shares: Sequence[float]
) -> None:
    """Swap the class layers in place. A label that both lists have keeps its weights.

    Any other starts with no opinion: YOWOv2 gives everyone its entry of `shares`, the share of
    people who have the label. YOWO's last layer has no bias to hold that.
    """
    rows, kept = shared_classes("detector", old, new) if old else ([], [])
    network.config = replace(network.config, classes=len(new))
    if isinstance(network, YowoV2):
        for level, layer in enumerate(network.cls_preds):
            assert isinstance(layer, nn.Conv2d) and layer.bias is not None
            fresh = network.cls_preds[level] = _blank(layer, len(new))
            assert fresh.bias is not None
            fresh.bias.copy_(torch.tensor(shares).logit(eps=0.01))
            fresh.weight[kept], fresh.bias[kept] = layer.weight[rows], layer.bias[rows]
        return
    before = network.conv_final.weight.unflatten(0, (ANCHORS, -1))
    network.conv_final = _blank(network.conv_final, ANCHORS * (_BOX_AND_CONFIDENCE + len(new)))
    after = network.conv_final.weight.unflatten(0, (ANCHORS, -1))
    after[:, :_BOX_AND_CONFIDENCE] = before[:, :_BOX_AND_CONFIDENCE]
    after[:, _BOX_AND_CONFIDENCE:][:, kept] = before[:, _BOX_AND_CONFIDENCE:][:, rows]


def _blank(layer: nn.Conv2d, outputs: int) -> nn.Conv2d:
    blank = nn.Conv2d(layer.in_channels, outputs, 1, bias=layer.bias is not None)
    nn.init.zeros_(blank.weight)
    return blank
