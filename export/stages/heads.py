"""What goes before and after each network, so that the runtime sees one interface per stage."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ..recipe.schema import Normalisation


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
