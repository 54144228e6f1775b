"""Graphs that resize and crop a uint8 frame of any size, for backends with a GPU."""

from __future__ import annotations

import torch
from onnx import ModelProto
from torch import Tensor, nn

from ..runtime.imaging import LETTERBOX_GREY
from ..runtime.manifest import DetectorStage, PoseStage
from ..runtime.pixels import MAX_DEVICE_SIDE
from .tracing import Shapes, trace

_FRAME_SHAPES = [[1, 1, 3], [1080, 1920, 3], [MAX_DEVICE_SIDE, MAX_DEVICE_SIDE, 3]]
_FRAME_AXES = {0: "height", 1: "width"}


class Resize(nn.Module):
    """Applies the matrices of `runtime.resampling`: across first, as Pillow does.

    Gathering only the taps would take less arithmetic, but gigabytes where it is not fused.
    """

    def __init__(self, size_hw: tuple[int, int], round_between: bool) -> None:
        super().__init__()
        self._size_hw = size_hw
        self._round_between = round_between

    def forward(self, frame: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        height, width = self._size_hw
        x = frame.float().transpose(1, 2).flatten(0, 1) @ columns.T
        if self._round_between:
            x = _rounded(x)
        x = (rows @ x.reshape(-1, 3 * width)).reshape(height, 3, width)
        covered = rows.sum(dim=1)[:, None, None] * columns.sum(dim=1)
        x = _rounded(x + (1 - covered) * LETTERBOX_GREY)
        return x.transpose(1, 2).unsqueeze(0).to(torch.uint8)


class Crop(nn.Module):
    """Bilinear samples of each region, black outside the frame, as `cv2.warpAffine` gives."""

    def __init__(self, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self._size_hw = size_hw

    def forward(self, frame: Tensor, regions: Tensor) -> Tensor:
        frame = frame.float()  # TensorRT lets nothing else read uint8, not even for its shape.
        height, width = frame.shape[:2]
        pixels = frame.reshape(-1, 3)
        rows = _taps(regions[:, 1:2], regions[:, 3:4], self._size_hw[0], height)
        columns = _taps(regions[:, 0:1], regions[:, 2:3], self._size_hw[1], width)
        corners = [
            pixels[y.unsqueeze(2) * width + x.unsqueeze(1)]
            * (y_weight.unsqueeze(2) * x_weight.unsqueeze(1)).unsqueeze(-1)
            for y, y_weight in rows
            for x, x_weight in columns
        ]
        return _rounded(sum(corners[1:], corners[0])).to(torch.uint8)


def resize_graph(stage: DetectorStage) -> tuple[ModelProto, Shapes]:
    inputs = {"frame": torch.zeros(48, 64, 3, dtype=torch.uint8)}
    axes, shapes = {"frame": _FRAME_AXES}, {"frame": _FRAME_SHAPES}
    for axis, name in enumerate(("rows", "columns")):
        inputs[name] = torch.zeros(stage.size_hw[axis], inputs["frame"].shape[axis])
        axes[name] = {1: _FRAME_AXES[axis]}
        shapes[name] = [[stage.size_hw[axis], limit[axis]] for limit in _FRAME_SHAPES]
    return trace(
        Resize(stage.size_hw, stage.resize == "bicubic"), inputs, ["resized"], axes
    ), shapes


def crop_graph(stage: PoseStage, batch: tuple[int, int]) -> tuple[ModelProto, Shapes]:
    inputs = {"frame": torch.zeros(48, 64, 3, dtype=torch.uint8), "regions": torch.ones(2, 4)}
    axes = {"frame": _FRAME_AXES, "regions": {0: "batch"}, "crops": {0: "batch"}}
    shapes = {"frame": _FRAME_SHAPES, "regions": [[rows, 4] for rows in (1, *batch)]}
    return trace(Crop(stage.size_hw), inputs, ["crops"], axes), shapes


def _taps(start: Tensor, extent: Tensor, size: int, limit: int) -> list[tuple[Tensor, Tensor]]:
    """The index and weight, each [N, size], of the pixels before and after every sample."""
    position = start + extent * (torch.arange(size) / size)
    before = position.floor()
    last = torch.ones(()) * (limit - 1)
    taps = []
    for index, weight in ((before, 1 - (position - before)), (before + 1, position - before)):
        inside = torch.minimum(index.clamp(min=0), last)
        taps.append((inside.int(), weight * (inside == index).float()))
    return taps


def _rounded(x: Tensor) -> Tensor:
    return (x + 0.5).floor().clamp(0, 255)
