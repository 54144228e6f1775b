"""The GPU backend."""

from __future__ import annotations

import atexit
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .cuda_memory import DeviceTensor, Memory, Staged
from .plans import PlanCache
from .protocol import Dialect, Engine, Graph, Resident, TensorSpec
from .tensorrt_contexts import Contexts
from .tensorrt_engine import TensorRTEngine
from .tensorrt_versions import TensorRT

if TYPE_CHECKING:
    from .cuda_device import Device


class TensorRTBackend:
    name = "tensorrt"

    def __init__(self, library: TensorRT, device: Device) -> None:
        self.dialect = library.dialect
        self.dialects: Sequence[Dialect] = library.dialects
        self.version = library.version + library.flavour.removeprefix("TensorRT")
        self.device = device.name
        gpu = f"{device.name} ({device.multiprocessors} SMs)"
        self.plans = PlanCache(library, gpu, device.capability)
        self.fingerprint = self.plans.fingerprint
        self.memory = Memory(device)
        self._library = library
        self._gpu = device
        self._engines: list[TensorRTEngine] = []
        with device:
            self._runtime = library.create(library.trt.Runtime)
        # Left to the interpreter's shutdown, engines could outlive CUDA and the logger.
        atexit.register(self.close)

    @property
    def builds(self) -> int:
        return self.plans.builds

    @property
    def uncaptured(self) -> dict[str, str]:
        return {each.name: reason for each in self._engines if (reason := each.contexts.uncaptured)}

    def load(self, graph: Graph, bound: Mapping[str, Resident] | None = None) -> TensorRTEngine:
        with self._gpu:
            loaded = self.plans.load(graph, self._runtime.deserialize_cuda_engine)
            kernels = self.plans.kernels_path(graph)
            contexts = Contexts(self._library, loaded, graph, self.memory, kernels, bound or {})
            engine = TensorRTEngine(graph, contexts, self.memory)
            self._engines.append(engine)
            try:
                contexts.prepare()
            except BaseException:
                self.unload(engine)
                raise
            return engine

    def unload(self, engine: Engine) -> None:
        assert isinstance(engine, TensorRTEngine)
        with self._gpu:
            self._gpu.drain()
            engine.close()
            self._engines.remove(engine)

    def discard(self, graph: Graph) -> None:
        self.plans.discard(graph)

    def upload(self, array: NDArray[Any]) -> Resident:
        with self._gpu:
            return self.memory.clone(array)

    def zeros(self, spec: TensorSpec) -> Resident:
        with self._gpu:
            tensor = self.memory.empty(spec.shape, spec.dtype)
            self._gpu.clear(tensor.block.address, tensor.block.size)
            return tensor

    def stage(self, arrays: Sequence[NDArray[np.uint8]]) -> Staged:
        return self.memory.stage(arrays)

    def overwrite(self, tensor: Resident, offset: int, staged: object) -> None:
        assert isinstance(tensor, DeviceTensor) and isinstance(staged, Staged)
        assert 0 <= offset <= tensor.nbytes - staged.size
        with self._gpu:
            self.memory.send(tensor.block.address + offset, *staged)

    def download(self, tensor: Resident) -> NDArray[Any]:
        if not isinstance(tensor, DeviceTensor):
            return np.array(tensor)
        with self._gpu:
            pending = self.memory.read({"tensor": tensor})
        return pending()["tensor"]

    def close(self) -> None:
        if self._gpu.closed:
            return
        atexit.unregister(self.close)
        with self.memory.staging, self._gpu:
            self._gpu.drain()
            for engine in self._engines:
                engine.close()
            self._engines.clear()
            self._runtime = None
            self._gpu.close()
