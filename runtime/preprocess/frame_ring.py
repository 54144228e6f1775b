"""The latest frames of every source, in one buffer that stays on the GPU.

The graphs that resize and crop are bound to it once. So a frame of any size is read where it was
uploaded, with no copy and no change of shape.
"""

from __future__ import annotations

import numpy as np

from ...engines import Backend, TensorSpec
from ..results import Floats
from ..video.planes import LAYOUT_FLOATS, WORD, Layout

# 21 frames of 1080p or 5 of 4K, and as many words as a float can count exactly.
RING = TensorSpec((1 << 24,), np.dtype(np.int32))
RING_BYTES = RING.shape[0] * WORD
# A frame is given to a graph as its layout's vector, and then the word at which it starts.
START = LAYOUT_FLOATS


class FrameRing:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.tensor = backend.zeros(RING)
        self._written = 0  # Bytes, counted on through every lap.

    def write(self, layout: Layout, staged: object) -> int:
        """Upload staged planes over the oldest ones. Returns a place for `holds` and `describe`."""
        size, left = layout.nbytes, RING_BYTES - self._written % RING_BYTES
        place = self._written + (left if size > left else 0)
        self._written = place + size
        self._backend.overwrite(self.tensor, place % RING_BYTES, staged)
        return place

    def holds(self, place: int) -> bool:
        return self._written <= place + RING_BYTES


def describe(layout: Layout, place: int, rows: int, columns: int) -> Floats:
    """[rows, columns] for a graph, with the frame in the first columns of each row."""
    described = np.empty((rows, columns), np.float32)
    described[:, :START] = layout.vector
    described[:, START] = place % RING_BYTES // WORD
    return described
