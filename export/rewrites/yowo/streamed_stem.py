"""What a source remembers between ticks: the clip itself, or the 3D stem's output for it.

The stem's time stride is 1, so most of its planes are those of the previous clip, moved along by
one. With a kernel of 2r + 1 frames, only the r planes at each end see zero padding. Each tick thus
needs 2r + 1 planes, all from the last 2r + 1 frames:

- r opening planes, for the clips that start at those frames. They wait until that clip is due.
- One full plane.
- r closing planes, for the present clip.

Planes are kept after spatial pooling, at a quarter of their size. Pooling over time is left to the
trunk, since its stride of 2 pairs the planes differently on every tick.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import Target
from ..folded_conv import FoldedConv
from .time_axis import TimeAxis


class History(nn.Module):
    """Advances one source by one frame: `forward(frame [1, 3, H, W], *state) -> next state`.

    After the frames of a clip have been pushed, oldest first, from any finite state, the trunk
    gives the network's output for that clip from the first `trunk_inputs` state tensors.
    """

    state_shapes: tuple[tuple[int, ...], ...]
    trunk_inputs: int


class ClipHistory(History):
    def __init__(self, frames: int, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.state_shapes = ((1, 3, frames, *size_hw),)
        self.trunk_inputs = 1

    def forward(self, frame: Tensor, clip: Tensor) -> tuple[Tensor]:
        return (torch.cat([clip[:, :, 1:], frame.unsqueeze(2)], 2),)


def _tap_ranges(kernel: int) -> list[range]:
    """The time taps of each new plane. Its last tap falls on the newest frame."""
    reach = kernel // 2
    opening = [range(first, kernel) for first in range(reach, 0, -1)]
    return [*opening, *(range(end) for end in range(kernel, reach, -1))]


def _pool(x: Tensor) -> Tensor:
    return functional.max_pool2d(x, 3, 2, 1)


class _OneConvolution(nn.Module):
    """All new planes in one kernel launch, with frames and planes folded into channels."""

    def __init__(self, stem: FoldedConv) -> None:
        super().__init__()
        kernel = stem.weight.shape[2]
        by_frame = stem.weight.transpose(1, 2).flatten(1, 2)
        weights = [
            functional.pad(
                by_frame[:, 3 * taps.start : 3 * taps.stop],
                (0, 0, 0, 0, 3 * (kernel - len(taps)), 0),
            )
            for taps in _tap_ranges(kernel)
        ]
        assert stem.bias is not None
        self.conv = FoldedConv(torch.cat(weights), stem.bias.repeat(kernel), stem.stride[1:])

    def forward(self, frames: Tensor) -> Tensor:
        return _pool(torch.relu(self.conv(frames)))


class _SharedSums(nn.Module):
    """The least arithmetic: the opening planes are partial sums of the full one."""

    def __init__(self, stem: FoldedConv) -> None:
        super().__init__()
        self.kernel, self.taps = stem.weight.shape[2], stem.time_taps()

    def forward(self, frames: Tensor) -> Tensor:
        each = torch.split(frames, [3] * self.kernel, 1)
        sums: dict[range, Tensor] = {}

        def total(taps: range) -> Tensor:
            if taps not in sums:
                first = self.taps[taps.start](each[-len(taps)])
                sums[taps] = first + total(taps[1:]) if len(taps) > 1 else first
            return sums[taps]

        return torch.relu(torch.cat([_pool(total(taps)) for taps in _tap_ranges(self.kernel)], 1))


class ShortClip(nn.Module):
    """Layers run on the latest frames as a clip of their own, whose ends are those of any clip."""

    def __init__(self, layers: nn.Module, time: TimeAxis, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.layers, self.time, self.size_hw = layers, time, size_hw

    def forward(self, frames: Tensor) -> Tensor:
        maps = self.layers(self.time.unfold(frames, 3, self.size_hw))
        return torch.cat(maps, 1) if len(maps) > 1 else maps[0].transpose(1, 2).flatten(1, 2)


class PlaneHistory(History):
    """Its state is the key frame, the clip's planes, earlier frames and waiting opening planes.

    Each holds time in its channels, oldest first. `new_planes` makes 2r + 1 planes from as many
    frames, and `waits` says in how many ticks each of the r opening ones is due.
    """

    def __init__(
        self, new_planes: nn.Module, waits: Sequence[int], frames: int, size_hw: tuple[int, int]
    ) -> None:
        super().__init__()
        self.new_planes, self.reach, self.frames = new_planes, len(waits), frames
        span, rows = 2 * self.reach + 1, max(waits)
        _, channels, *plane_hw = new_planes(torch.zeros(1, 3 * span, *size_hw)).shape
        self.width, self.plane_hw = channels // span, tuple(plane_hw)
        self.due_places = [(rows - wait) * self.reach + i for i, wait in enumerate(waits)]
        self.state_shapes = (
            (1, 3, *size_hw),
            (1, frames * self.width, *plane_hw),
            (1, 3 * (span - 2), *size_hw),
            (1, rows * self.reach * self.width, *plane_hw),
        )
        self.trunk_inputs = 2

    def forward(
        self, frame: Tensor, key_frame: Tensor, planes: Tensor, earlier: Tensor, waiting: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        reach = self.reach

        def cut(x: Tensor, start: int, stop: int) -> Tensor:
            return x[:, start * self.width : stop * self.width]

        recent = torch.cat([earlier, key_frame, frame], 1)
        new = self.new_planes(recent)
        due = [cut(waiting, place, place + 1) for place in self.due_places]
        kept = [cut(planes, reach + 1, self.frames - reach)]
        return (
            frame,
            torch.cat([*due, *kept, cut(new, reach, 2 * reach + 1)], 1),
            recent[:, 3:-3],
            torch.cat([waiting[:, reach * self.width :], cut(new, 0, reach)], 1),
        )


class StemHistory(PlaneHistory):
    """Streams one convolution and its pool. The clip must be as long as the kernel or longer."""

    def __init__(
        self, stem: FoldedConv, frames: int, size_hw: tuple[int, int], target: Target
    ) -> None:
        reach = stem.weight.shape[2] // 2
        # A clip's opening plane i is complete i ticks after its plane 0.
        waits = [frames - 1 - reach - i for i in range(reach)]
        new_planes = _SharedSums(stem) if target == "cpu" else _OneConvolution(stem)
        super().__init__(new_planes, waits, frames, size_hw)
