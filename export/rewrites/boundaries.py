"""The boundary encoder, one frame at a time."""

from __future__ import annotations

from torch import Tensor, nn

from ...models.boundaries import Encoder, arriving_motion
from . import Target


class _Step(nn.Module):
    """A frame and what was matched of the one before, to its features and the same of it."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, frames: Tensor, *previous: Tensor) -> tuple[Tensor, ...]:
        encoder, motion = self.encoder, self.encoder.motion
        maps = encoder.early(frames)
        if motion is None:
            return (encoder.late(maps),)
        described = motion.describe(maps)
        added = motion.flow_refinement(arriving_motion(described, *previous))
        return encoder.late(maps + added), described


def encoder_step(encoder: Encoder, size_hw: tuple[int, int], target: Target | None) -> nn.Module:
    return _Step(encoder).eval()
