"""Endless made-up examples, as a task for the training loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from ..task import Batch, Example, Scores


@dataclass(frozen=True)
class StreamTask:
    """`draw` keeps state of its own, so the schedule must have no workers."""

    network: nn.Module
    draw: Callable[[], Example]
    batch_loss: Callable[[Batch], dict[str, Tensor]]

    @property
    def examples(self) -> StreamTask:
        return self

    def __len__(self) -> int:
        return 1

    def example(self, index: int, rng: np.random.Generator) -> Example:
        return self.draw()

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return self.batch_loss(batch)

    def validate(self) -> Scores:
        return {}
