"""C3D for a CPU: 2D convolutions only, with Toom-Cook along time in under half of the products."""

from itertools import takewhile

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.c3d import FRAMES, C3d
from . import Target
from .folded_conv import FoldedConv, fold
from .toom_cook import transforms
from .yowo.time_axis import TimeAxis

# Eight frames take ten points, the most that are real.
_TILE_FRAMES = 8
# With fewer input channels, the transforms cost more than the products that they save.
_LEAST_CHANNELS = 32


def rewrite_c3d(network: C3d, target: Target | None) -> nn.Module:
    """A GPU takes it as published: dense 3D convolutions are what its tensor cores run best."""
    return PlanarC3d(network) if target == "cpu" else network


class TimeTiledConv(nn.Module):
    """A 3x3x3 convolution and the time part of its pool, on `[clips * frames, channels, H, W]`."""

    def __init__(self, conv: nn.Conv3d, frames: int, pooled_frames: int) -> None:
        super().__init__()
        length = min(frames, _TILE_FRAMES)
        signal, kernel, output = transforms(length, 3)
        self.frames, products = frames, len(signal)
        # Every tile in one matrix, which lacks the columns that would meet the zero padding.
        starts = range(0, frames, length)
        tiles = [functional.pad(signal, (start, frames - length - start)) for start in starts]
        self.signal = nn.Parameter(torch.cat(tiles)[:, 1:-1].float())
        whole = torch.kron(torch.eye(len(tiles)), output.float().contiguous())
        self.outputs = nn.ParameterList(
            whole[phase::pooled_frames].contiguous() for phase in range(pooled_frames)
        )
        assert conv.bias is not None
        weight = torch.einsum("pt,oithw->poihw", kernel, conv.weight.detach().double())
        bias = functional.pad(conv.bias, (0, (products - 1) * conv.out_channels))
        self.conv = FoldedConv(weight.flatten(0, 1).float(), bias, groups=products)

    def forward(self, x: Tensor) -> Tensor:
        inputs, height, width = map(int, x.shape[1:])
        groups, area = self.conv.groups, height * width
        outputs = len(self.conv.weight) // groups
        x = self.signal @ x.reshape(-1, self.frames, inputs * area)
        x = self.conv(x.reshape(-1, groups * inputs, height, width))
        x = x.reshape(-1, len(self.signal), outputs * area)
        phases = [output @ x for output in self.outputs]
        x = torch.maximum(*phases) if phases[1:] else phases[0]
        return x.reshape(-1, outputs, height, width)


class PlanarC3d(nn.Module):
    def __init__(self, network: C3d) -> None:
        super().__init__()
        self.network = network
        layers = list(network.layers())[:-1]
        narrow = len(list(takewhile(lambda each: each[1].in_channels < _LEAST_CHANNELS, layers)))
        self.pools = [pool for _, _, pool in network.layers()]
        self.narrow, self.wide = nn.ModuleList(), nn.ModuleList()
        frames = FRAMES
        for index, (_, conv, pool) in enumerate(network.layers()):
            pooled_frames = pool[0] if pool else 1
            if index < narrow:
                self.narrow.append(TimeAxis(frames, "cpu").lower(fold(conv)))
            else:
                self.wide.append(TimeTiledConv(conv, frames, pooled_frames))
            frames //= pooled_frames

    def forward(self, clips: Tensor) -> tuple[Tensor, ...]:
        maps = list(torch.split(clips.transpose(1, 2).flatten(1, 2), [3] * FRAMES, 1))
        for conv, pool in zip(self.narrow, self.pools, strict=False):
            maps = [x.relu() for x in conv(maps)]
            if pool:
                maps = [functional.max_pool2d(x, 2) for x in maps]
            if pool and pool[0] == 2:
                maps = list(map(torch.maximum, maps[::2], maps[1::2]))
        x = torch.cat(maps, 1).reshape(-1, *map(int, maps[0].shape[1:]))
        for conv, pool in zip(self.wide, self.pools[len(self.narrow) :], strict=True):
            x = conv(x)
            # The ReLU comes last, where there is least to do. It also hides `evened`'s zeros.
            x = (functional.max_pool2d(self.network.evened(x), 2) if pool else x).relu()
        return self.network.from_pool5(x.flatten(1))
