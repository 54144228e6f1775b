"""Decoding each kind of pose output into `keypoints`: x and y as fractions of the crop, score."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from .heads import Head


class SimccHead(Head):
    names = ("simcc_x", "simcc_y", "keypoints")

    def forward(self, simcc_x: Tensor, simcc_y: Tensor) -> tuple[Tensor, ...]:
        (peak_x, x), (peak_y, y) = simcc_x.max(dim=-1), simcc_y.max(dim=-1)
        score = torch.minimum(peak_x, peak_y)
        x, y = (torch.where(score > 0, index.float(), -1.0) for index in (x, y))
        keypoints = [x / int(simcc_x.shape[-1]), y / int(simcc_y.shape[-1]), score]
        return simcc_x, simcc_y, torch.stack(keypoints, dim=-1)


class CoordinateHead(Head):
    names = ("keypoints",)
    scale: Tensor

    def __init__(self, y_first: bool, joints: int, extent_hw: tuple[int, int]) -> None:
        super().__init__()
        self._order = [1, 0, 2] if y_first else [0, 1, 2]
        self._joints = joints
        self.register_buffer("scale", torch.tensor([1 / extent_hw[1], 1 / extent_hw[0], 1.0]))

    def forward(self, coordinates: Tensor) -> tuple[Tensor, ...]:
        return (coordinates.reshape(-1, self._joints, 3)[..., self._order] * self.scale,)


class QuarterPixelHead(Head):
    """SimpleBaseline and HRNet: the peak, moved a quarter cell towards its higher neighbour."""

    names = ("heatmaps", "keypoints")

    def forward(self, heatmaps: Tensor) -> tuple[Tensor, ...]:
        height, width = int(heatmaps.shape[2]), int(heatmaps.shape[3])
        x, y, score = _peaks(heatmaps)
        around = _Neighbours(heatmaps, x, y)
        along_x = ((x > 1) & (x < width - 1) & (y > 0)).float()
        along_y = ((y > 1) & (y < height - 1) & (x > 0)).float()
        x = x + 0.25 * along_x * (around(1, 0) - around(-1, 0)).sign()
        y = y + 0.25 * along_y * (around(0, 1) - around(0, -1)).sign()
        return heatmaps, torch.stack([x / width, y / height, score], dim=-1)


class UnbiasedHead(Head):
    """ViTPose: one Newton step on the logarithm of the blurred heatmap (DARK with UDP)."""

    names = ("heatmaps", "keypoints")

    def forward(self, heatmaps: Tensor) -> tuple[Tensor, ...]:
        height, width = int(heatmaps.shape[2]), int(heatmaps.shape[3])
        x, y, score = _peaks(heatmaps)
        blurred = _blur_rows(_blur_rows(heatmaps).transpose(2, 3)).transpose(2, 3)
        top = blurred.amax(dim=(2, 3))
        gain = score / torch.where(top.abs() > 1e-12, top, 1.0)
        around = _Neighbours(blurred, x, y)

        def f(right: int, down: int) -> Tensor:
            return (around(right, down) * gain).clamp(0.001, 50).log()

        centre, east, west, south, north = f(0, 0), f(1, 0), f(-1, 0), f(0, 1), f(0, -1)
        epsilon = torch.finfo(torch.float32).eps
        dx, dy = (east - west) / 2, (south - north) / 2
        dxx, dyy = east - 2 * centre + west + epsilon, south - 2 * centre + north + epsilon
        dxy = (f(1, 1) + f(-1, -1) + 2 * centre - east - west - south - north) / 2
        determinant = dxx * dyy - dxy * dxy
        determinant = torch.where((determinant.abs() > 0) & (score > 0), determinant, 1e30)
        x = x - (dyy * dx - dxy * dy) / determinant
        y = y - (dxx * dy - dxy * dx) / determinant
        return heatmaps, torch.stack([x / (width - 1), y / (height - 1), score], dim=-1)


def _peaks(heatmaps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    width = int(heatmaps.shape[3])
    score, index = heatmaps.flatten(2).max(dim=-1)
    y = ((index.float() + 0.5) / width).floor()
    x = index.float() - y * width
    return torch.where(score > 0, x, -1.0), torch.where(score > 0, y, -1.0), score


class _Neighbours:
    """Reads each map at an offset from its peak, repeating the border."""

    def __init__(self, maps: Tensor, x: Tensor, y: Tensor) -> None:
        self._height, self._width = int(maps.shape[2]), int(maps.shape[3])
        self._flat, self._x, self._y = maps.flatten(2), x, y

    def __call__(self, right: int, down: int) -> Tensor:
        x = (self._x + right).clamp(0, self._width - 1)
        y = (self._y + down).clamp(0, self._height - 1)
        return self._flat.gather(2, (y * self._width + x).long().unsqueeze(-1)).squeeze(-1)


def _blur_rows(maps: Tensor, radius: int = 5, sigma: float = 2.0) -> Tensor:
    # Shifted sums, since calibration would take a convolution for a layer and lower its precision.
    kernel = torch.exp(-(torch.arange(-radius, radius + 1) ** 2) / (2 * sigma**2))
    padded, width = pad(maps, (radius, radius)), int(maps.shape[3])
    taps = [padded[..., i : i + width] * w for i, w in enumerate((kernel / kernel.sum()).tolist())]
    blurred: Tensor = sum(taps[1:], taps[0])
    return blurred
