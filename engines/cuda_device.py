"""One GPU and one stream, through the CUDA driver API. No other module calls CUDA."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from cuda.bindings import driver

from ..common.errors import CLOSED, EngineError

_SUCCESS = driver.CUresult.CUDA_SUCCESS


def checked(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """Call the driver, whose functions return a status and then their result, if they have one."""
    result = function(*arguments)
    if result[0] != _SUCCESS:
        raise _failure(function.__name__, result[0])
    return result[1] if len(result) > 1 else None


def _failure(call: str, status: Any) -> EngineError:
    message = f"CUDA failed in {call}: {status.name}."
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        message += " Run fewer sources at once, or stop other programs that use the GPU."
    return EngineError(message)


class Device:
    """The first visible GPU. Queue work only inside `with device:`.

    That makes the CUDA context current in the calling thread. It also keeps other threads off the
    stream, where their work would be recorded into any CUDA graph that is being captured.
    The calls that every frame makes test their own status, since `checked` would double their cost.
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
        self.lock = threading.RLock()
        self._spare_events: list[Any] = []
        self._cleanups: list[tuple[Callable[..., Any], Any]] = []

    def __enter__(self) -> None:
        self.lock.acquire()
        try:
            if self.closed:
                raise EngineError(CLOSED)
            if status := driver.cuCtxSetCurrent(self._context)[0]:
                raise _failure("cuCtxSetCurrent", status)
        except BaseException:
            self.lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        self.lock.release()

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
        if size and (status := driver.cuMemcpyHtoDAsync(target, source, size, self.stream)[0]):
            raise _failure("cuMemcpyHtoDAsync", status)

    def copy_to_host(self, target: int, source: int, size: int) -> None:
        if size and (status := driver.cuMemcpyDtoHAsync(target, source, size, self.stream)[0]):
            raise _failure("cuMemcpyDtoHAsync", status)

    def copy_on_device(self, target: int, source: int, size: int) -> None:
        if size and (status := driver.cuMemcpyDtoDAsync(target, source, size, self.stream)[0]):
            raise _failure("cuMemcpyDtoDAsync", status)

    def clear(self, target: int, size: int) -> None:
        checked(driver.cuMemsetD8Async, target, 0, size, self.stream)

    def mark(self) -> Any:
        """An event for the work queued so far, to be passed to `wait` once."""
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = checked(driver.cuEventCreate, int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            self._cleanups.append((driver.cuEventDestroy, event))
        if status := driver.cuEventRecord(event, self.stream)[0]:
            raise _failure("cuEventRecord", status)
        return event

    def wait(self, event: Any) -> None:
        """Block until the event. It may follow the `with`, so that other threads can go on."""
        if self.closed:
            raise EngineError(CLOSED)
        if status := driver.cuEventSynchronize(event)[0]:
            raise _failure("cuEventSynchronize", status)
        self._spare_events.append(event)

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """Record what `enqueue` queues as a CUDA graph, without running it."""
        # In the default mode, an allocation by a decoder in another thread would spoil the capture.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        checked(driver.cuStreamBeginCapture, self.stream, mode)
        with ExitStack() as cleanup:
            try:
                enqueue()
            finally:
                status, graph = driver.cuStreamEndCapture(self.stream)
                if status == _SUCCESS:
                    cleanup.callback(driver.cuGraphDestroy, graph)
            if status != _SUCCESS:
                raise _failure("cuStreamEndCapture", status)
            return checked(driver.cuGraphInstantiate, graph, 0)

    def launch(self, graph: Any) -> None:
        if status := driver.cuGraphLaunch(graph, self.stream)[0]:
            raise _failure("cuGraphLaunch", status)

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
