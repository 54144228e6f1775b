"""YOWO's image branch: the whole YOLOv2 detector (Redmon and Farhadi, 2017), raw output and all."""

from itertools import count

import torch
from torch import Tensor, nn

from .layers import conv_bn, named

# Kernel size and width (in stem widths) of each convolution; a max-pool lies between stages.
_STAGES = (
    ((3, 1),),
    ((3, 2),),
    ((3, 4), (1, 2), (3, 4)),
    ((3, 8), (1, 4), (3, 8)),
    ((3, 16), (1, 8), (3, 16), (1, 8), (3, 16)),
    ((3, 32), (1, 16), (3, 32), (1, 16), (3, 32), (3, 32), (3, 32)),
)


class Reorg(nn.Module):
    """Moves each 2x2 patch into channels, position-major (unlike `pixel_unshuffle`)."""

    def forward(self, x: Tensor) -> Tensor:
        _, channels, height, width = x.shape
        patches = x.reshape(-1, channels, height // 2, 2, width // 2, 2)
        return patches.permute(0, 3, 5, 1, 2, 4).reshape(-1, 4 * channels, height // 2, width // 2)


class Darknet(nn.Module):
    """An image in; a map at stride 32 out. `models` is numbered as Darknet numbers its layers."""

    def __init__(self, stem: int, outputs: int) -> None:
        super().__init__()
        numbers = count(1)

        def unit(inputs: int, width: int, kernel: int) -> nn.Module:
            number = next(numbers)
            conv, norm = conv_bn(2, inputs, width, kernel)
            layers = {"conv": conv, "bn": norm, "leaky": nn.LeakyReLU(0.1, inplace=True)}
            return named(**{f"{name}{number}": layer for name, layer in layers.items()})

        self.models = nn.ModuleList()
        inputs = 3
        for index, stage in enumerate(_STAGES):
            if index:
                self.models.append(nn.MaxPool2d(2, 2))
            for kernel, multiple in stage:
                self.models.append(unit(inputs, multiple * stem, kernel))
                inputs = multiple * stem
        # The identities stand where Darknet has its two route layers.
        self.models.extend([nn.Identity(), unit(16 * stem, 2 * stem, 1), Reorg(), nn.Identity()])
        self.models.append(unit(40 * stem, 32 * stem, 3))
        self.models.append(named(conv23=nn.Conv2d(32 * stem, outputs, 1)))

    def forward(self, image: Tensor) -> Tensor:
        fine = self._run(image, range(17))
        coarse = self._run(fine, range(17, 25))
        return self._run(torch.cat([self._run(fine, range(26, 28)), coarse], 1), range(29, 31))

    def _run(self, x: Tensor, layers: range) -> Tensor:
        for index in layers:
            x = self.models[index](x)
        return x
