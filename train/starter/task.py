"""Endless made-up examples, as a task for the training loop."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor, nn

from ..task import Batch, Example, Scores

Item = TypeVar("Item")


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


class ReplayBuffer(Generic[Item]):
    """Draws from the latest `capacity` items, and makes a new one every `reuse` draws."""

    def __init__(
        self,
        rng: np.random.Generator,
        make: Callable[[], Sequence[Item]],
        reuse: float,
        capacity: int,
    ) -> None:
        self._rng, self._make, self._reuse = rng, make, reuse
        self._items: deque[Item] = deque(maxlen=capacity)
        self._owed = 0.0

    def draw(self) -> Item:
        # Making faster until the buffer is full keeps the first few items from being overused.
        self._owed += 1 / self._reuse if len(self._items) == self._items.maxlen else 1
        while self._owed > 0:
            made = self._make()
            self._items.extend(made)
            self._owed -= len(made)
        return self._items[self._rng.integers(len(self._items))]
