"""Graphs that resize and crop a frame straight from its decoder's planes, for a GPU.

No shape depends on the frame: its size, pixel format, colours and rotation are numbers in the
inputs, as `runtime.video.planes` lays them out. Only the pixels that are read become floats.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from onnx import ModelProto
from torch import Tensor, nn

from ...runtime.bundle.manifest import DetectorStage, PoseStage
from ...runtime.preprocess.host import LETTERBOX_GREY
from ...runtime.preprocess.image_ops import REGION, RING, START
from ...runtime.preprocess.resampling import BLOCK, block_count, window_size
from ...runtime.video.planes import ADDRESSING, LEVELS, SIZE_HW, WORD
from ..tracing import Axes, Shapes, batch_axes, trace


class Resize(nn.Module):
    """Applies a filter of `runtime.resampling`: across first, as the host does."""

    def __init__(self, size_hw: tuple[int, int], window: int, round_between: bool) -> None:
        super().__init__()
        self._size_hw = size_hw
        self._window = window
        self._round_between = round_between

    def forward(self, ring: Tensor, colours: Tensor, frame: Tensor, weights: Tensor) -> Tensor:
        (height, width), window = self._size_hw, self._window
        down, across = block_count(height), block_count(width)
        rows, columns = weights[:down], weights[down:]
        x = _rgb(
            ring,
            colours,
            _addresses(frame, rows[:, 0].reshape(1, -1), 0),
            _addresses(frame, columns[:, 0].reshape(1, -1), 1),
        )
        rows, columns = rows[:, 1:], columns[:, 1:]
        x = x.reshape(down * window, across, window, 3).permute(1, 2, 3, 0)
        x = columns @ x.reshape(across, window, -1)
        if self._round_between:
            x = _rounded(x)
        x = rows @ x.reshape(-1, down, window).permute(1, 2, 0)
        x = x.reshape(down * BLOCK, across * BLOCK, 3)
        covered = rows.sum(dim=2).reshape(-1, 1, 1) * columns.sum(dim=2).reshape(-1, 1)
        x = _rounded(x + (1 - (covered + 0.5).floor()) * LETTERBOX_GREY)
        return x[None, :height, :width].to(torch.uint8)


class Crop(nn.Module):
    """Bilinear samples of each region, black outside the frame, as `cv2.warpAffine` gives."""

    def __init__(self, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self._size_hw = size_hw

    def forward(self, ring: Tensor, colours: Tensor, regions: Tensor) -> Tensor:
        rows, columns = self._taps(regions, 0), self._taps(regions, 1)
        corners = [
            _rgb(ring, colours, y, x) * (y_weight[:, :, None, None] * x_weight[:, None, :, None])
            for y, y_weight in rows
            for x, x_weight in columns
        ]
        return _rounded(sum(corners[1:], corners[0])).to(torch.uint8)

    def _taps(self, regions: Tensor, axis: int) -> list[tuple[_Addresses, Tensor]]:
        """Where the pixels before and after every sample are, and their [N, size] weights."""
        left, top, width, height = regions[:, REGION].split(1, dim=1)
        start, extent = ((top, height), (left, width))[axis]
        position = start + extent * (torch.arange(self._size_hw[axis]) / self._size_hw[axis])
        before = position.floor()
        size = regions[:, SIZE_HW][:, axis : axis + 1]
        taps = []
        for pixel, weight in ((before, 1 - (position - before)), (before + 1, position - before)):
            # A region that is not finite is outside too, and so gives no wild address.
            inside, zero = (pixel > -1) & (pixel < size), torch.zeros(())
            addresses = _addresses(regions, torch.where(inside, pixel, zero), axis)
            taps.append((addresses, torch.where(inside, weight, zero)))
        return taps


def resize_graph(stage: DetectorStage) -> tuple[ModelProto, Shapes]:
    window = window_size(stage.resize)
    inputs = {
        "frame": torch.zeros(1, START + 1),
        "weights": torch.zeros(sum(map(block_count, stage.size_hw)), 1 + BLOCK, window),
    }
    return _trace(Resize(stage.size_hw, window, stage.resize == "bicubic"), inputs, "resized"), {}


def crop_graph(stage: PoseStage, batch: tuple[int, int]) -> tuple[ModelProto, Shapes]:
    inputs = {"regions": torch.zeros(2, REGION.stop)}
    shapes = {"regions": [[rows, REGION.stop] for rows in (1, *batch)]}
    return _trace(Crop(stage.size_hw), inputs, "crops", batch_axes("regions", "crops")), shapes


def _trace(
    module: nn.Module, inputs: dict[str, Tensor], output: str, axes: Axes | None = None
) -> ModelProto:
    # Shape inference takes a vector of integers for a shape, and spends seconds on a long one.
    shared = {"ring": torch.zeros(2, dtype=torch.int32), "colours": torch.zeros(3, LEVELS, 3)}
    model = trace(module, shared | inputs, [output], axes)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = RING.shape[0]
    return model


class _Addresses(NamedTuple):
    """One axis's share in the address of each channel of each pixel, as int32 [N, 3, pixels]."""

    words: Tensor
    factors: Tensor  # That shift the sample to the top byte of its word.


def _addresses(frame: Tensor, pixels: Tensor, axis: int) -> _Addresses:
    # In floats, which are exact up to the ring's size: TensorRT's integer division is not.
    addressing = frame[:, ADDRESSING].reshape(-1, 10, 3, 1)
    scale, origin, step, first, lane = (addressing[:, 5 * axis + field] for field in range(5))
    address = (pixels[:, None] * scale + origin).floor() * step + first
    words = address.floor()
    factors = torch.tensor([1 << 24, 1 << 16, 1 << 8, 1], dtype=torch.int32)
    places = (address - words) * WORD + lane
    if axis == 0:
        words = words + frame[:, None, START : START + 1]
    return _Addresses(words.int(), factors[places.int()])


def _rgb(ring: Tensor, colours: Tensor, rows: _Addresses, columns: _Addresses) -> Tensor:
    """[N, rows, columns, 3] of the frame as a player shows it."""
    words = ring[rows.words[..., None] + columns.words[:, :, None]]
    # TensorRT has no bit operations. Products wrap, which drops the bytes above the sample, and
    # adding the lowest integer flips its top bit, so that it reads as the sample less 128.
    shifted = words * rows.factors[..., None] * columns.factors[:, :, None]
    lowest = torch.tensor(-(1 << 31), dtype=torch.int32)
    samples = (((shifted + lowest).float() * 2.0**-24).floor() + 128).clamp(max=LEVELS - 1).int()
    first, second, third = (colours[channel][samples[:, channel]] for channel in range(3))
    return _rounded(first + second + third)


def _rounded(x: Tensor) -> Tensor:
    return (x + 0.5).floor().clamp(0, 255)
