"""One GPU and one stream, through the CUDA driver API. No other module calls CUDA."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from .errors import EngineError

_SUCCESS = driver.CUresult.CUDA_SUCCESS


def checked(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """Call the driver, whose functions return a status and then their result, if they have one."""
    result = function(*arguments)
    if result[0] != _SUCCESS:
        raise EngineError(f"CUDA failed in {function.__name__}: {result[0].name}.")
    return result[1] if len(result) > 1 else None


class Device:
    """The first visible GPU. Queue work only inside `with device:`.

    That makes the CUDA context current in the calling thread. It also keeps other threads off the
    stream, where their work would be recorded into any CUDA graph that is being captured.
    """

    def __init__(self) -> None:
        checked(driver.cuInit, 0)
        self._handle = checked(driver.cuDeviceGet, 0)
        padded_name: bytes = checked(driver.cuDeviceGetName, 256, self._handle)
        self.name = padded_name.partition(b"\0")[0].decode()
        self.capability = (
            self._attribute(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            self._attribute(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        )
        # Every Jetson Orin module has the same name and capability.
        self.multiprocessors = self._attribute(
            driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        )
        # The primary context is the one that TensorRT, and any other CUDA library, uses.
        self._context = checked(driver.cuDevicePrimaryCtxRetain, self._handle)
        checked(driver.cuCtxSetCurrent, self._context)
        flags = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self.stream = checked(driver.cuStreamCreate, flags)
        self.closed = False
        self._lock = threading.RLock()
        self._spare_events: list[Any] = []
        self._cleanups: list[tuple[Callable[..., Any], Any]] = []

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            if self.closed:
                raise EngineError("Cannot use the GPU: its backend is closed.")
            checked(driver.cuCtxSetCurrent, self._context)
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def allocate(self, size: int) -> int:
        """The address of device memory that lasts until `close`."""
        address = checked(driver.cuMemAlloc, size)
        self._cleanups.append((driver.cuMemFree, address))
        return int(address)

    def allocate_pinned(self, size: int) -> int:
        """The address of page-locked host memory that lasts until `close`."""
        address = checked(driver.cuMemHostAlloc, size, 0)
        self._cleanups.append((driver.cuMemFreeHost, address))
        return int(address)

    def copy_to_device(self, target: int, source: int, size: int) -> None:
        if size:
            checked(driver.cuMemcpyHtoDAsync, target, source, size, self.stream)

    def copy_to_host(self, target: int, source: int, size: int) -> None:
        if size:
            checked(driver.cuMemcpyDtoHAsync, target, source, size, self.stream)

    def copy_on_device(self, target: int, source: int, size: int) -> None:
        if size:
            checked(driver.cuMemcpyDtoDAsync, target, source, size, self.stream)

    def mark(self) -> Any:
        """An event for the work queued so far. Pass it to `passed` until true, or to `wait`."""
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = checked(driver.cuEventCreate, int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            self._cleanups.append((driver.cuEventDestroy, event))
        checked(driver.cuEventRecord, event, self.stream)
        return event

    def passed(self, event: Any) -> bool:
        if driver.cuEventQuery(event)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
            return False
        self.wait(event)  # It returns at once, or raises the error that the query met.
        return True

    def wait(self, event: Any) -> None:
        """Block until the event. It may follow the `with`, so that other threads can go on."""
        checked(driver.cuEventSynchronize, event)
        self._spare_events.append(event)

    def capture(self, enqueue: Callable[[], bool]) -> Any:
        """Record, without running it, what `enqueue` queues. None if it cannot be a CUDA graph."""
        # In the default mode, an allocation by a decoder in another thread would spoil the capture.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        checked(driver.cuStreamBeginCapture, self.stream, mode)
        try:
            queued = enqueue()
        finally:
            status, graph = driver.cuStreamEndCapture(self.stream)
        if status != _SUCCESS:
            return None
        try:
            return checked(driver.cuGraphInstantiate, graph, 0) if queued else None
        finally:
            driver.cuGraphDestroy(graph)

    def launch(self, graph: Any) -> None:
        checked(driver.cuGraphLaunch, graph, self.stream)

    def destroy(self, graph: Any) -> None:
        driver.cuGraphExecDestroy(graph)

    def drain(self) -> None:
        """Wait for the stream before freeing things. A GPU fault must not stop the freeing."""
        driver.cuStreamSynchronize(self.stream)

    def close(self) -> None:
        with self:
            self.drain()
            for free, handle in self._cleanups:
                free(handle)
            self._cleanups.clear()
            driver.cuStreamDestroy(self.stream)
            # The context stays retained. Releasing the last hold on it would destroy what
            # TensorRT keeps there for the whole process, and break the next backend.
            self.closed = True

    def _attribute(self, attribute: Any) -> int:
        return int(checked(driver.cuDeviceGetAttribute, attribute, self._handle))
