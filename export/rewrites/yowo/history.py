"""What a source remembers between ticks, and its plain form: the clip itself."""

import torch
from torch import Tensor, nn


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
