"""Decoding each kind of detector's output into `boxes`, as fractions of the image, and `scores`."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .heads import Head

# Beyond this, the area of a box would be on its way to overflowing FP32.
_MAX_LOG_SIZE = 20.0


class _GridHead(Head):
    """Boxes from offsets and log sizes on a pyramid of grids, cells row by row."""

    origins: Tensor
    cell_sizes: Tensor

    def __init__(self, size_hw: tuple[int, int], strides: Sequence[int], origin: float) -> None:
        super().__init__()
        height, width = size_hw
        cells = [_cells(height // stride, width // stride) for stride in strides]
        sizes = [
            torch.tensor([stride / width, stride / height]).expand(len(level), 2)
            for stride, level in zip(strides, cells, strict=True)
        ]
        self.register_buffer("origins", torch.cat(cells) + origin)
        self.register_buffer("cell_sizes", torch.cat(sizes))

    def boxes(self, raw: Tensor) -> Tensor:
        centres = (raw[..., :2] + self.origins) * self.cell_sizes
        return _xyxy(centres, raw[..., 2:], self.cell_sizes)


class YowoV2Head(_GridHead):
    names = ("raw", "boxes", "scores", "actions")

    def __init__(self, size_hw: tuple[int, int], strides: Sequence[int], multi_label: bool) -> None:
        super().__init__(size_hw, strides, origin=0.5)
        self._multi_label = multi_label

    def forward(self, raw: Tensor) -> tuple[Tensor, ...]:
        confidence = raw[..., 0].sigmoid()
        actions = (confidence.unsqueeze(-1) * raw[..., 1:-4].sigmoid()).sqrt()
        scores = confidence if self._multi_label else actions.amax(dim=-1)
        return raw, self.boxes(raw[..., -4:]), scores, actions


class YoloxHead(_GridHead):
    """Keeps only the box, the objectness and class 0, which is the person in COCO."""

    names = ("raw", "boxes", "scores")
    strides = (8, 16, 32)

    def __init__(self, size_hw: tuple[int, int]) -> None:
        super().__init__(size_hw, self.strides, origin=0.0)

    def forward(self, output: Tensor) -> tuple[Tensor, ...]:
        raw = output[..., :6]
        return raw, self.boxes(raw[..., :4]), raw[..., 4] * raw[..., 5]


class YowoHead(Head):
    """The original YOWO. Labels past the first `exclusive` are independent of each other."""

    names = ("raw", "boxes", "scores", "actions")
    stride = 32
    cells: Tensor
    cell_size: Tensor
    anchor_sizes: Tensor

    def __init__(
        self,
        size_hw: tuple[int, int],
        anchors: Sequence[tuple[float, float]],
        classes: int,
        exclusive: int,
    ) -> None:
        super().__init__()
        rows, columns = size_hw[0] // self.stride, size_hw[1] // self.stride
        self._shape = (-1, rows * columns * len(anchors), 5 + classes)
        self._exclusive = exclusive
        self.register_buffer("cells", _cells(rows, columns).repeat_interleave(len(anchors), dim=0))
        self.register_buffer("cell_size", torch.tensor([1 / columns, 1 / rows]))
        sizes = torch.tensor(anchors).repeat(rows * columns, 1) * self.cell_size
        self.register_buffer("anchor_sizes", sizes)

    def forward(self, raw: Tensor) -> tuple[Tensor, ...]:
        rows = raw.permute(0, 2, 3, 1).reshape(self._shape)
        centres = (rows[..., :2].sigmoid() + self.cells) * self.cell_size
        scores = rows[..., 4].sigmoid()
        split = 5 + self._exclusive
        groups = [rows[..., 5:split].softmax(dim=-1)] if self._exclusive else []
        if split < self._shape[2]:
            groups.append(rows[..., split:].sigmoid())
        actions = scores.unsqueeze(-1) * torch.cat(groups, dim=-1)
        return raw, _xyxy(centres, rows[..., 2:4], self.anchor_sizes), scores, actions


def _cells(rows: int, columns: int) -> Tensor:
    return torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(-1).float()


def _xyxy(centres: Tensor, log_sizes: Tensor, units: Tensor) -> Tensor:
    halves = log_sizes.clamp(max=_MAX_LOG_SIZE).exp() * (units / 2)
    return torch.cat([centres - halves, centres + halves], dim=-1)
