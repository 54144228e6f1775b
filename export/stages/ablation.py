"""The detector that a recipe asks for: the checkpoint's own, an ablation, or another backbone."""

from __future__ import annotations

import logging

from ...common.errors import ActedgeError
from ...models.clip_backbones import CLIP_BACKBONES
from ...models.yowo import Yowo
from ...models.yowo_variants import varied_config, vary
from ...models.yowov2 import YowoV2
from ..recipe.schema import DetectorRecipe

logger = logging.getLogger(__name__)

_REMEDIES = {
    "backbone_3d": "remove detector.backbone_3d and detector.branches",
    "backbone_2d": "remove detector.backbone_3d and detector.branches",
    "cfam.sc": "set detector.attention = false if it was trained without cfam.sc.gamma",
}


def detector_to_train(trained: Yowo | YowoV2, recipe: DetectorRecipe) -> Yowo | YowoV2:
    """The parts that `trained` has no weights for are newly initialised, and logged."""
    network, untrained = _varied(trained, recipe)
    if untrained:
        logger.warning(
            "The checkpoint has no weights for this recipe's %s, which training starts afresh.",
            " and ".join(untrained),
        )
    return network


def detector_to_export(trained: Yowo | YowoV2, recipe: DetectorRecipe) -> Yowo | YowoV2:
    """Every weight is one of `trained`."""
    network, untrained = _varied(trained, recipe)
    if untrained:
        raise ActedgeError(
            f"The detector checkpoint has no weights for this recipe's {untrained[0]}. "
            f"Train it with `actedge train`, or {_REMEDIES[untrained[0]]}."
        )
    if network is not trained:
        logger.warning(
            "The recipe removes a part that the detector was trained with. "
            "Expect poor results until it is fine-tuned with `actedge train`."
        )
    return network


def _varied(
    trained: Yowo | YowoV2, recipe: DetectorRecipe
) -> tuple[Yowo | YowoV2, tuple[str, ...]]:
    if isinstance(trained, YowoV2):
        if recipe.branches not in (None, "both") or recipe.backbone_3d or not recipe.attention:
            raise ActedgeError(
                "detector.branches, attention and backbone_3d are for the original YOWO, "
                "and the checkpoint is a YOWOv2."
            )
        return trained, ()
    backbone = None
    if recipe.backbone_3d is not None:
        if recipe.branches == "2d":
            raise ActedgeError('detector.branches = "2d" has no 3D backbone. Remove backbone_3d.')
        if recipe.backbone_3d not in CLIP_BACKBONES:
            raise ActedgeError(
                f"detector.backbone_3d is `{recipe.backbone_3d}`, "
                f"which is none of {', '.join(CLIP_BACKBONES)}."
            )
        backbone = CLIP_BACKBONES[recipe.backbone_3d]
    config = varied_config(trained.config, recipe.branches, recipe.attention, backbone)
    return vary(trained, config)
