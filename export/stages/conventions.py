"""Checking an ONNX file's outputs against its declared convention, and choosing their head."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from torch import Tensor

from ...common.errors import ActedgeError
from ..recipe.schema import PoseRecipe
from .heads import Head, YoloxHead
from .onnx_file import OnnxFile
from .pose_heads import CoordinateHead, QuarterPixelHead, SimccHead, UnbiasedHead

Choice = tuple[Sequence[int], Head]


def yolox_head(file: OnnxFile, outputs: Sequence[Tensor]) -> Choice:
    head = YoloxHead(file.size_hw)
    shape = outputs[0].shape
    if len(shape) != 3 or shape[1] != len(head.origins) or shape[2] < 6:
        _refuse(file, outputs, "yolox", f"[1, {len(head.origins)}, 5 + classes]")
    return [0], head


def pose_head(file: OnnxFile, recipe: PoseRecipe, outputs: Sequence[Tensor]) -> Choice:
    convention, first = recipe.convention, outputs[0]
    if convention == "simcc":
        if [output.ndim for output in outputs[:2]] != [3, 3]:
            _refuse(file, outputs, convention, "[1, joints, x bins] and [1, joints, y bins]")
        return ([1, 0] if file.model.graph.output[0].name == "simcc_y" else [0, 1]), SimccHead()
    if convention in ("heatmap", "heatmap_udp"):
        if first.ndim != 4 or min(first.shape[2:]) < 4:
            _refuse(file, outputs, convention, "[1, joints, rows, columns]")
        return [0], QuarterPixelHead() if convention == "heatmap" else UnbiasedHead()
    if first.ndim < 3 or first.shape[-1] != 3 or first.numel() != 3 * first.shape[-2]:
        _refuse(file, outputs, str(convention), "[1, joints, 3]")
    extent_hw = file.size_hw if recipe.units == "pixel" else (1, 1)
    return [0], CoordinateHead(convention == "yx", first.shape[-2], extent_hw)


def _refuse(file: OnnxFile, outputs: Sequence[Tensor], convention: str, wanted: str) -> NoReturn:
    found = ", ".join(str(list(output.shape)) for output in outputs)
    raise ActedgeError(
        f'{file.path} gives {found}, but the "{convention}" convention needs {wanted}.'
    )
