"""What goes before and after each network, so that the runtime sees one interface per stage."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..recipe.schema import Normalisation

# Beyond this, the area of a box would be on its way to overflowing FP32.
_MAX_LOG_SIZE = 20.0


class Normalise(nn.Module):
    """uint8 RGB [N, H, W, 3] to the network's float [N, 3, H, W]."""

    mean: Tensor
    scale: Tensor

    def __init__(self, normalisation: Normalisation) -> None:
        super().__init__()
        self._bgr = normalisation.channels == "bgr"
        self._shifts = any(normalisation.mean)
        self._scales = any(std != 1 for std in normalisation.std)
        self.register_buffer("mean", torch.tensor(normalisation.mean).float().view(3, 1, 1))
        self.register_buffer("scale", 1 / torch.tensor(normalisation.std).float().view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        # TensorRT takes uint8 only as an input that is cast before anything else.
        x = images.float().permute(0, 3, 1, 2)
        if self._bgr:
            x = x[:, [2, 1, 0]]
        if self._shifts:
            x = x - self.mean
        return x * self.scale if self._scales else x


class Head(nn.Module):
    """Takes a network's outputs and returns those named in `names`.

    The raw outputs are among them: errors are measured there, where they are continuous.
    """

    names: tuple[str, ...]


class RawOutputs(Head):
    """For a network whose outputs need no decoding."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        self.names = names

    def forward(self, *outputs: Tensor) -> tuple[Tensor, ...]:
        return outputs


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


class StreamFusionHead(Head):
    """[N, streams, classes] logits to probabilities, as each code base fuses its streams."""

    names = ("raw", "scores")
    shares: Tensor

    def __init__(self, streams: Sequence[str], add_logits: bool) -> None:
        super().__init__()
        self._add_logits = add_logits
        weights = torch.tensor([1.0 if stream.endswith("motion") else 2.0 for stream in streams])
        self.register_buffer("shares", (weights / weights.sum()).unsqueeze(-1))

    def forward(self, logits: Tensor) -> tuple[Tensor, ...]:
        if self._add_logits:
            return logits, logits.sum(dim=1).softmax(dim=-1)
        return logits, (logits.softmax(dim=-1) * self.shares).sum(dim=1)


def _cells(rows: int, columns: int) -> Tensor:
    return torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(-1).float()


def _xyxy(centres: Tensor, log_sizes: Tensor, units: Tensor) -> Tensor:
    halves = log_sizes.clamp(max=_MAX_LOG_SIZE).exp() * (units / 2)
    return torch.cat([centres - halves, centres + halves], dim=-1)
