"""The pose stage: an RTMPose checkpoint, or an ONNX file in one of several conventions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ...common.errors import ActedgeError
from ...models.loading import load_checkpoint
from ...models.rtmpose import RtmPose
from ...runtime.bundle.manifest import PoseStage, Role
from ...runtime.bundle.model import INPUT
from ...runtime.bundle.settings import PoseSettings
from ..exportable import POSE_BATCHES, Exportable, SingleStep
from ..recipe.schema import IMAGENET, Normalisation, PoseRecipe, settings_of
from ..recipe.weights import fetch_weights
from ..rewrites.rtmpose import rewrite_pose
from .heads import Normalise
from .onnx_file import HeadChoice, OnnxExportable, OnnxFile, is_onnx_stage
from .pose_heads import CoordinateHead, QuarterPixelHead, SimccHead, UnbiasedHead


def load(recipe: PoseRecipe) -> tuple[PoseStage, dict[Role, Exportable]]:
    path = fetch_weights(recipe.weights, recipe.licence)
    exportable: Exportable
    if is_onnx_stage(
        path, recipe.convention, "pose", '"simcc", "heatmap", "heatmap_udp", "xy" or "yx"'
    ):
        file = OnnxFile(path, recipe.size_hw, "pose")
        size_hw = file.size_hw
        usual = Normalisation() if recipe.convention in ("xy", "yx") else IMAGENET
        exportable = OnnxExportable(file, recipe.input or usual, partial(_onnx_head, file, recipe))
    else:
        network = load_checkpoint(path, "pose", RtmPose)
        size_hw = network.config.size_hw
        if recipe.size_hw not in (None, size_hw):
            raise ActedgeError(f"{path} takes {list(size_hw)} crops; remove pose.size_hw.")
        exportable = SingleStep(
            "RTMPose",
            partial(rewrite_pose, network),
            Normalise(recipe.input or IMAGENET),
            SimccHead(),
            {INPUT: torch.zeros(2, *size_hw, 3, dtype=torch.uint8)},
        )
    exportable.batches = POSE_BATCHES
    blank = torch.zeros(1, *size_hw, 3, dtype=torch.uint8).numpy()
    stage = PoseStage(
        **settings_of(recipe, PoseSettings),
        size_hw=size_hw,
        joints=exportable.reference(blank)["keypoints"].shape[1],
        align_corners=recipe.convention == "heatmap_udp",
    )
    return stage, {"pose": exportable}


def _onnx_head(file: OnnxFile, recipe: PoseRecipe, outputs: Sequence[Tensor]) -> HeadChoice:
    convention, first = recipe.convention, outputs[0]
    if convention == "simcc":
        if [output.ndim for output in outputs[:2]] != [3, 3]:
            file.refuse(outputs, convention, "[1, joints, x bins] and [1, joints, y bins]")
        return ([1, 0] if file.model.graph.output[0].name == "simcc_y" else [0, 1]), SimccHead()
    if convention in ("heatmap", "heatmap_udp"):
        if first.ndim != 4 or min(first.shape[2:]) < 4:
            file.refuse(outputs, convention, "[1, joints, rows, columns]")
        return [0], QuarterPixelHead() if convention == "heatmap" else UnbiasedHead()
    if first.ndim < 3 or first.shape[-1] != 3 or first.numel() != 3 * first.shape[-2]:
        file.refuse(outputs, str(convention), "[1, joints, 3]")
    extent_hw = file.size_hw if recipe.units == "pixel" else (1, 1)
    return [0], CoordinateHead(convention == "yx", first.shape[-2], extent_hw)
