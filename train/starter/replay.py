"""Reuse of training material that costs more to make than to learn from."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

Item = TypeVar("Item")


class Replay(Generic[Item]):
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
        # Making faster until the store is full keeps the first few items from being overused.
        self._owed += 1 / self._reuse if len(self._items) == self._items.maxlen else 1
        while self._owed > 0:
            made = self._make()
            self._items.extend(made)
            self._owed -= len(made)
        return self._items[self._rng.integers(len(self._items))]
