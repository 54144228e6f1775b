"""The boxes that open tubes may still need, at 16 bytes a person and tick."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..results import Floats

BLOCK_TICKS = 256


class Trails:
    """Each slot's boxes, in blocks of ticks. A tick without a detection holds NaN."""

    def __init__(self) -> None:
        self._block_start = 0
        self._block = np.empty((0, BLOCK_TICKS, 4), np.float32)
        self._earlier: list[deque[Floats]] = []

    def add_slots(self, count: int) -> None:
        added = np.full((count, BLOCK_TICKS, 4), np.nan, np.float32)
        self._block = np.concatenate([self._block, added])
        self._earlier += [deque() for _ in range(count)]

    def write(self, tick: int, slots: NDArray[Any], boxes_xyxy: Floats) -> None:
        self._block[slots, tick - self._block_start] = boxes_xyxy

    def next_block(self, needed_from: NDArray[np.float64]) -> None:
        """Put the full block away, keeping each slot's boxes from its tick in `needed_from` on."""
        self._block_start += BLOCK_TICKS
        for earlier, block, first in zip(self._earlier, self._block, needed_from, strict=True):
            earlier.append(block.copy())
            while earlier and self._block_start - (len(earlier) - 1) * BLOCK_TICKS <= first:
                earlier.popleft()
        self._block.fill(np.nan)

    def read(self, slot: int, start_tick: int, end_tick: int) -> Floats:
        """One box a tick, with straight lines across the gaps."""
        blocks_back = -((start_tick - self._block_start) // BLOCK_TICKS)
        blocks = [self._earlier[slot][-back] for back in range(blocks_back, 0, -1)]
        first = self._block_start - blocks_back * BLOCK_TICKS
        trail = np.concatenate([*blocks, self._block[slot]])
        boxes: Floats = trail[start_tick - first : end_tick + 1 - first].copy()
        missed = np.isnan(boxes[:, 0])
        if missed.any():
            gaps, seen = np.flatnonzero(missed), np.flatnonzero(~missed)
            for side in boxes.T:
                side[gaps] = np.interp(gaps, seen, side[seen])
        return boxes
