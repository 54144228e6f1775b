"""Tensors on the GPU, and their way there and back.

Device memory is only ever touched by work on the one stream. So a block may be lent again the
moment it is dropped: whatever its next user queues runs after whatever its last user queued.
Pinned memory is written by the CPU, which the stream does not order, so an event guards it.
"""

from __future__ import annotations

import ctypes
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .errors import EngineError
from .pool import Block, Pool, SharedBlock
from .protocol import Resident

if TYPE_CHECKING:
    from .cuda_device import Device

# A caller that uploads faster than the GPU works is held up here, before it pins all of the RAM.
MOST_BYTES_IN_FLIGHT = 512 << 20


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    block: Block
    memory: Memory

    @property
    def nbytes(self) -> int:
        return byte_size(self.shape, self.dtype)


def byte_size(shape: Sequence[int], dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * dtype.itemsize


class Memory:
    """The pools of one backend. Except for `Download.result`, use it inside `with device:`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.on_device = Pool(device.allocate)
        self.for_uploads = Pool(device.allocate_pinned)
        # Kept apart, so that the CPU never writes where an abandoned download may yet land.
        self.for_downloads = Pool(device.allocate_pinned)
        # Engines run one after another and keep nothing in their scratch memory between runs.
        self.scratch = SharedBlock(self.on_device)
        self._in_flight: deque[tuple[Any, Block]] = deque()
        self._bytes_in_flight = 0

    def clone(self, source: Resident) -> DeviceTensor:
        """A copy on the device, of an array or of another device tensor."""
        block = self.on_device.take(byte_size(source.shape, source.dtype))
        self.write(block, [source])
        return DeviceTensor(source.shape, source.dtype, block, self)

    def write(self, target: Block, parts: Sequence[Resident]) -> None:
        """Queue copies that lay the parts end to end, which joins them along their first axis."""
        address = target.address
        for part in parts:
            size = byte_size(part.shape, part.dtype)
            if isinstance(part, DeviceTensor):
                self.device.copy_on_device(address, self._address(part), size)
            else:
                self._send(address, np.asarray(part))
            address += size

    def read(self, tensors: Sequence[DeviceTensor]) -> Download:
        """Queue copies to the host."""
        staged = []
        for tensor in tensors:
            block = self.for_downloads.take(tensor.nbytes)
            self.device.copy_to_host(block.address, self._address(tensor), tensor.nbytes)
            staged.append((block, _view(block, tensor.shape, tensor.dtype)))
        return Download(self.device, self.device.mark(), staged)

    def _send(self, address: int, array: NDArray[Any]) -> None:
        self._reclaim()
        block = self.for_uploads.take(array.nbytes)
        np.copyto(_view(block, array.shape, array.dtype), array)  # This also undoes any strides.
        self.device.copy_to_device(address, block.address, array.nbytes)
        self._in_flight.append((self.device.mark(), block))
        self._bytes_in_flight += block.size

    def _reclaim(self) -> None:
        """Let go of the pinned blocks that the GPU has finished reading."""
        while self._in_flight:
            event, block = self._in_flight[0]
            if self._bytes_in_flight > MOST_BYTES_IN_FLIGHT:
                self.device.wait(event)
            elif not self.device.passed(event):
                return
            self._in_flight.popleft()
            self._bytes_in_flight -= block.size

    def _address(self, tensor: DeviceTensor) -> int:
        if tensor.memory is not self:
            raise EngineError("A tensor from another backend was given. Download it there first.")
        return tensor.block.address


@dataclass(frozen=True)
class Download:
    """Copies to pinned memory that are under way."""

    device: Device
    event: Any
    staged: list[tuple[Block, NDArray[Any]]]

    def result(self) -> list[NDArray[Any]]:
        self.device.wait(self.event)
        with self.device:  # Another thread may have closed the backend, and freed the blocks.
            return [view.copy() for _, view in self.staged]


def _view(block: Block, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    memory = (ctypes.c_char * block.size).from_address(block.address)
    return np.ndarray(shape, dtype, memoryview(memory))
