"""The detector stage: a YOWO or YOWOv2 checkpoint, or an ONNX file in YOLOX's convention.

Another detector is a branch of `load`, with a head in detector_heads.py that gives `boxes` and
`scores`. The runtime needs no change for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from ...common.errors import ActedgeError
from ...models.loading import ARCHITECTURES, load_checkpoint
from ...models.yowo import Yowo
from ...models.yowov2 import YowoV2
from ...runtime.bundle.manifest import DetectorStage, Role
from ...runtime.bundle.model import INPUT
from ...runtime.bundle.settings import DetectorSettings
from ...runtime.people.feature_bank import FEATURES, frame_names
from ..exportable import ClipDetector, Exportable, SingleStep
from ..recipe.schema import DetectorRecipe, Normalisation, settings_of
from ..recipe.weights import fetch_weights, read_labels
from ..rewrites import Target
from ..rewrites.yowo.detector import clip_backbone, rewrite_clip_branch, rewrite_key_frame_part
from .ablation import detector_to_export
from .detector_heads import YoloxHead, YowoHead, YowoV2Head
from .heads import Head, Normalise, RawOutputs
from .onnx_file import HeadChoice, OnnxExportable, OnnxFile, is_onnx_stage

# As in the paper, whatever the length of the clips that the network was trained on.
BANK_CLIP_FRAMES = 8
_STRIDE = 32


@dataclass(frozen=True)
class DetectorEnds:
    """What comes before and after a clip detector."""

    size_hw: tuple[int, int]
    normalise: Normalise
    head: Head


def load(recipe: DetectorRecipe) -> tuple[DetectorStage, dict[Role, Exportable]]:
    path = fetch_weights(recipe.weights, recipe.licence)
    settings = settings_of(recipe, DetectorSettings)
    if is_onnx_stage(path, recipe.convention, "detector", '"yolox"'):
        if recipe.feature_bank or recipe.branches or recipe.backbone_3d or not recipe.attention:
            raise ActedgeError(
                f"{path} is an ONNX file, and detector.feature_bank, branches, attention and "
                "backbone_3d are for YOWO checkpoints."
            )
        file = OnnxFile(path, recipe.size_hw, "detector")
        settings["resize"] = "letterbox"
        stage = DetectorStage(**settings, size_hw=file.size_hw, labels=[])
        normalisation = recipe.input or Normalisation(channels="bgr")
        return stage, {"detector": OnnxExportable(file, normalisation, partial(_yolox_head, file))}

    network = detector_to_export(load_detector(recipe), recipe)
    ends = detector_ends(recipe, network)
    labels = read_labels(recipe.labels, network.config.classes, "detector")
    if recipe.feature_bank:
        settings["bank_clips"] = recipe.bank_clips
    stage = DetectorStage(**settings, size_hw=ends.size_hw, labels=labels)
    return stage, detector_networks(ARCHITECTURES[type(network)].name, network, ends, recipe)


def load_detector(recipe: DetectorRecipe) -> Yowo | YowoV2:
    """The clip detector in the recipe's checkpoint, before any ablation."""
    path = fetch_weights(recipe.weights, recipe.licence)
    return cast(Yowo | YowoV2, load_checkpoint(path, "detector", Yowo, YowoV2))


def detector_size(recipe: DetectorRecipe) -> tuple[int, int]:
    size_hw = recipe.size_hw or (224, 224)
    if size_hw[0] % 32 or size_hw[1] % 32:
        raise ActedgeError(f"detector.size_hw must be multiples of 32, not {list(size_hw)}.")
    return size_hw


def detector_ends(recipe: DetectorRecipe, network: Yowo | YowoV2) -> DetectorEnds:
    size_hw, classes = detector_size(recipe), network.config.classes
    head: Head
    if isinstance(network, YowoV2):
        normalisation = recipe.input or Normalisation()
        head = YowoV2Head(size_hw, network.strides, recipe.multi_label)
    else:
        if recipe.anchors is None or len(recipe.anchors) != 5:
            raise ActedgeError(
                "The detector is the original YOWO, whose checkpoints hold no anchors. "
                "Set detector.anchors to five [width, height] pairs, or extend the `paper` recipe."
            )
        normalisation = recipe.input or Normalisation(std=(255, 255, 255))
        exclusive = min(recipe.exclusive_labels, classes) if recipe.multi_label else classes
        head = YowoHead(size_hw, recipe.anchors, classes, exclusive)
    return DetectorEnds(size_hw, Normalise(normalisation), head)


def detector_networks(
    name: str, network: Yowo | YowoV2, ends: DetectorEnds, recipe: DetectorRecipe
) -> dict[Role, Exportable]:
    frame = torch.zeros(1, *ends.size_hw, 3, dtype=torch.uint8)

    def key_frame_part(inputs: dict[str, Tensor]) -> Exportable:
        rewrite = partial(rewrite_key_frame_part, network)
        return SingleStep(name, rewrite, ends.normalise, ends.head, inputs)

    def clip_branch(target: Target | None) -> nn.Module:
        return _EachFrame(ends.normalise, rewrite_clip_branch(network, BANK_CLIP_FRAMES, target))

    if recipe.feature_bank:
        if network.backbone_2d is None or network.backbone_3d is None:
            raise ActedgeError("detector.feature_bank needs both the 2D and the 3D branch.")
        cells = (side // _STRIDE for side in ends.size_hw)
        features = torch.zeros(1, clip_backbone(network).width, *cells)
        frames = {each: frame.clone() for each in frame_names(BANK_CLIP_FRAMES)}
        bank = SingleStep(name, clip_branch, nn.Identity(), RawOutputs(FEATURES), frames)
        bank.clip_frames = BANK_CLIP_FRAMES
        return {"detector": key_frame_part({INPUT: frame, FEATURES: features}), "bank": bank}
    if network.backbone_3d is None:
        return {"detector": key_frame_part({INPUT: frame})}
    return {
        "detector": ClipDetector(
            name, network, ends.normalise, ends.head, ends.size_hw, recipe.clip_frames
        )
    }


def _yolox_head(file: OnnxFile, outputs: Sequence[Tensor]) -> HeadChoice:
    head = YoloxHead(file.size_hw)
    shape = outputs[0].shape
    if len(shape) != 3 or shape[1] != len(head.origins) or shape[2] < 6:
        file.refuse(outputs, "yolox", f"[1, {len(head.origins)}, 5 + classes]")
    return [0], head


class _EachFrame(nn.Module):
    def __init__(self, normalise: Normalise, branch: nn.Module) -> None:
        super().__init__()
        self.normalise, self.branch = normalise, branch

    def forward(self, *frames: Tensor) -> Tensor:
        features: Tensor = self.branch([self.normalise(frame) for frame in frames])
        return features
