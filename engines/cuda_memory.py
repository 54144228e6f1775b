"""Tensors on the GPU, and their way there and back.

Device memory is only ever touched by work on the one stream. So a block may be lent again the
moment it is dropped: whatever its next user queues runs after whatever its last user queued.
Pinned memory is written by the CPU, which the stream does not order, so a block is kept until
a wait has shown that the GPU is done with it.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..common.errors import CLOSED, EngineError
from .pool import Block, Pool, SharedBlock
from .protocol import Pending, Resident

if TYPE_CHECKING:
    from .cuda_device import Device

# A caller that uploads and never waits is held up here, before it pins all of the RAM.
MOST_BYTES_IN_FLIGHT = 128 << 20

_FOREIGN = "A tensor from another backend was given. Download it there first."
_ALIGNMENT = 16  # Of the tensors that share a pinned block; enough for any type.


@dataclass(slots=True, eq=False)
class DeviceTensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int
    block: Block
    memory: Memory


class Staged(NamedTuple):
    block: Block
    size: int


def byte_size(shape: Sequence[int], dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * dtype.itemsize


class Memory:
    """The pools of one backend. Use it inside `with device:`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.on_device = Pool(device.allocate)
        self.for_uploads = Pool(self._allocate_pinned)
        # Kept apart, so that the CPU never writes where an abandoned download may yet land.
        self.for_downloads = Pool(self._allocate_pinned)
        # Engines run one after another and keep nothing in their scratch memory between runs.
        self.scratch = SharedBlock(self.on_device)
        # Held while `stage` writes, so that closing the device cannot free the memory under it.
        self.staging = threading.Lock()
        self._pinned: dict[int, NDArray[np.uint8]] = {}
        # The pinned blocks that the GPU may still read, each with the value of `_sent` after it.
        self._in_flight: deque[tuple[int, Block]] = deque()
        self._sent = self._arrived = 0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceTensor:
        size = math.prod(shape) * dtype.itemsize
        return DeviceTensor(shape, dtype, size, self.on_device.take(size), self)

    def clone(self, source: Resident) -> DeviceTensor:
        """A copy on the device, of an array or of another device tensor."""
        copy = self.empty(source.shape, source.dtype)
        self.write(copy.block.address, (source,))
        return copy

    def write(self, address: int, parts: Sequence[Resident]) -> None:
        """Queue copies that lay the parts end to end, which joins them along their first axis."""
        for part in parts:
            if not isinstance(part, DeviceTensor):
                array = np.asarray(part)
                block = self.for_uploads.take(array.nbytes)
                # This also undoes any strides.
                np.ndarray(array.shape, array.dtype, self._pinned[block.address])[...] = array
                self.send(address, block, array.nbytes)
                address += array.nbytes
            elif part.memory is self:
                self.device.copy_on_device(address, part.block.address, part.nbytes)
                address += part.nbytes
            else:
                raise EngineError(_FOREIGN)

    def stage(self, arrays: Sequence[NDArray[Any]]) -> Staged:
        """Lay arrays end to end in pinned memory. Any thread may, outside `with device:`."""
        size = 0
        for array in arrays:
            size += array.nbytes
        with self.staging:
            with self.device:
                block = self.for_uploads.take(size)
            pinned, offset = self._pinned[block.address], 0
            for array in arrays:
                np.ndarray(array.shape, array.dtype, pinned, offset)[...] = array
                offset += array.nbytes
        return Staged(block, size)

    def send(self, address: int, block: Block, size: int) -> None:
        """Queue an upload from pinned memory, which is kept until it has arrived."""
        if self._sent - self._arrived > MOST_BYTES_IN_FLIGHT:
            self.device.wait(self.device.mark())
            self._release(self._sent)
        self.device.copy_to_device(address, block.address, size)
        self._sent += block.size
        self._in_flight.append((self._sent, block))

    def read(self, tensors: Mapping[str, DeviceTensor]) -> Pending:
        """Queue copies to the host. Call the result outside `with device:`, as it waits."""
        size = _ALIGNMENT * len(tensors)
        for tensor in tensors.values():
            if tensor.memory is not self:
                raise EngineError(_FOREIGN)
            size += tensor.nbytes
        block = self.for_downloads.take(size)
        pinned, offset = self._pinned[block.address], 0
        views: dict[str, NDArray[Any]] = {}
        for name, tensor in tensors.items():
            self.device.copy_to_host(block.address + offset, tensor.block.address, tensor.nbytes)
            views[name] = np.ndarray(tensor.shape, tensor.dtype, pinned, offset)
            offset += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
        return partial(self._collect, self.device.mark(), self._sent, block, views)

    def _collect(
        self, event: Any, sent: int, _lent: Block, views: dict[str, NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        self.device.wait(event)
        with self.device.lock:
            if self.device.closed:  # By another thread, which has freed the blocks.
                raise EngineError(CLOSED)
            self._release(sent)
            return dict(zip(views, map(np.ndarray.copy, views.values()), strict=True))

    def _release(self, sent: int) -> None:
        """Let go of the uploads that were queued before an event that has now passed."""
        while self._in_flight and self._in_flight[0][0] <= sent:
            self._arrived = self._in_flight.popleft()[0]

    def _allocate_pinned(self, size: int) -> int:
        address = self.device.allocate_pinned(size)
        self._pinned[address] = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        return address
