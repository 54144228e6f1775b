"""MotionSqueeze (Kwon et al., 2020): motion from matching the features of two frames.

The original's correlation is a CUDA extension. Here it is a matrix product and a gather.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from .checkpoint import Tensors, out_channels
from .layers import conv_bn_relu, named
from .resnet2d import ResNet2d, ResNet2dConfig

RADIUS = 7
SIDE = 2 * RADIUS + 1

_TEMPERATURE = 100
_SIGMA = 5
# A match that is better than the next by 0.01 takes all but 0.005% of the weight.
_PEAK_SHARPNESS = 1000


def refinement(channels: int, width: int = 64) -> nn.Sequential:
    """From a displacement and its confidence to what is added to the features."""
    widths = (3, width // 4, width // 2, width, channels)
    stages = zip(widths, widths[1:], (7, 3, 3, 3), strict=False)
    layers = {
        f"conv{number}": conv_bn_relu(a, a, kernel, groups=a) + conv_bn_relu(a, b)
        for number, (a, b, kernel) in enumerate(stages, 1)
    }
    return named(**layers)


def unit_length(maps: Tensor) -> Tensor:
    maps = maps.float()
    return maps / (maps.square().sum(1, keepdim=True) + 1e-6).sqrt()


def correlate(first: Tensor, second: Tensor) -> Tensor:
    """[N, H * W, SIDE * SIDE]: each place of `first` with those around it in `second`, by rows.

    The maps come from a ReLU, so no product is negative. Beyond the edge they are 0.
    """
    height, width = int(first.shape[2]), int(first.shape[3])
    with_outside = functional.pad(second.flatten(2), (0, 1))
    with torch.autocast(first.device.type, enabled=False):
        products = (first.flatten(2).transpose(1, 2) @ with_outside).flatten(1)
    places = torch.as_tensor(_neighbours(height, width), device=first.device)
    return products.index_select(1, places).reshape(-1, height * width, SIDE**2)


@lru_cache(maxsize=4)
def _neighbours(height: int, width: int) -> NDArray[np.int64]:
    """Where each neighbour of each place is among the products. The last column is the outside."""
    count = height * width
    numbers = np.pad(np.arange(count).reshape(height, width), RADIUS, constant_values=count)
    around = np.lib.stride_tricks.sliding_window_view(numbers, (SIDE, SIDE)).reshape(count, -1)
    return np.ravel(np.arange(count)[:, None] * (count + 1) + around)


def displacement(correlation: Tensor, steady: bool = False) -> Tensor:
    """[N, 3, places]: where the best match is, right and down in units of `RADIUS`, and its score.

    This is the kernel soft-argmax: a softmax under a Gaussian around the best match. On a plain
    wall many matches tie, and rounding decides which is the best, so that two backends disagree.
    `steady` takes the middle of those that tie, and is otherwise the same.
    """
    steps = torch.arange(-RADIUS, RADIUS + 1, device=correlation.device, dtype=torch.float32)
    offsets = torch.stack([steps.repeat(SIDE), steps.repeat_interleave(SIDE)], 1)
    confidence, best = correlation.max(2)
    with torch.autocast(correlation.device.type, enabled=False):
        if steady:
            # Sums, since a product with `offsets` would count as a layer and be run in FP16.
            ties = (correlation.detach() * _PEAK_SHARPNESS).softmax(2)
            grid = ties.reshape(-1, int(ties.shape[1]), SIDE, SIDE)
            peak = (torch.stack([grid.sum(2), grid.sum(3)], 2) * steps).sum(3)
        else:
            peak = offsets[best]
        across, down = ((steps - peak[..., None]).square() * (-0.5 / _SIGMA**2)).exp().unbind(2)
        kernel = ((down * _TEMPERATURE)[..., None] * across[:, :, None]).flatten(2)
        moved = (kernel * correlation).softmax(2) @ (offsets / RADIUS)
    return torch.cat([moved, confidence[..., None]], 2).transpose(1, 2)


class MotionSqueeze(nn.Module):
    """`width` is the number of channels that are matched."""

    def __init__(self, channels: int, width: int = 64) -> None:
        super().__init__()
        self.chnl_reduction = conv_bn_relu(channels, width)
        self.flow_refinement = refinement(channels, width)

    def describe(self, features: Tensor) -> Tensor:
        return unit_length(self.chnl_reduction(features))

    def forward(self, features: Tensor, frames: int) -> Tensor:
        """As published, on [clips * frames, C, H, W]."""
        added: Tensor = self.flow_refinement(clip_motion(self.describe(features), frames))
        return features + added


def clip_motion(described: Tensor, frames: int) -> Tensor:
    """[clips * frames, 3, H, W]: each frame's motion to the next. The last has a copy."""
    clips = described.unflatten(0, (-1, frames))
    found = displacement(correlate(clips[:, :-1].flatten(0, 1), clips[:, 1:].flatten(0, 1)))
    pairs = found.reshape(-1, frames - 1, 3, *described.shape[2:])
    return torch.cat([pairs, pairs[:, -1:]], 1).flatten(0, 1)


class _MsNetBackbone(ResNet2d):
    def __init__(self, config: ResNet2dConfig, width: int) -> None:
        super().__init__(config)
        channels = config.stage_channels[1]
        self.bn2 = nn.BatchNorm2d(2 * config.width)  # Stored, and never used.
        self.flow_refinement = refinement(channels, width)
        self.chnl_reduction = conv_bn_relu(channels, width)

    def forward(self, frames: Tensor) -> Tensor:
        x = self.layer2(self.layer1(self.stem(frames)))
        motion = clip_motion(unit_length(self.chnl_reduction(x)), self.config.shift_frames)
        maps: Tensor = self.layer4(self.layer3(x + self.flow_refinement(motion)))
        return maps


class MsNet(nn.Module):
    """The action classifier that MotionSqueeze was published in: [B, T, 3, H, W] to logits."""

    def __init__(self, config: ResNet2dConfig, classes: int, width: int = 64) -> None:
        super().__init__()
        self.base_model = _MsNetBackbone(config, width)
        self.new_fc = nn.Conv1d(config.stage_channels[-1], classes, 1)

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "MsNet":
        """For clips of 8 frames: a checkpoint does not say."""
        config = ResNet2dConfig.from_tensors(tensors, "base_model.", shift_frames=8)
        width = out_channels(tensors, "base_model.chnl_reduction.0")
        return cls(config, out_channels(tensors, "new_fc"), width)

    def forward(self, clips: Tensor) -> Tensor:
        features = self.base_model(clips.flatten(0, 1)).mean((2, 3)).unflatten(0, clips.shape[:2])
        logits: Tensor = self.new_fc(features.transpose(1, 2)).mean(2)
        return logits
