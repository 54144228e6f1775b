"""The CPU backend."""

from __future__ import annotations

import ctypes
import platform
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from ..common.cores import allowed_cores
from ..common.errors import EngineError
from .feeds import cannot_run, feed_shapes, fetched_names, parts_of
from .protocol import Dialect, Engine, Feed, Graph, Resident, TensorSpec

_FATAL_ONLY = 4  # Every error is also raised, so logging it would say it twice.
_NUMPY_NAMES = {"float": "float32", "double": "float64"}

_SETTINGS = {
    # Workers spin only across the short gap between two nodes. Beyond that they would take the
    # cores from the next session, or from the video decoder.
    "force_spinning_stop": "1",
    "intra_op.spin_duration_us": "50",
    "use_env_allocators": "1",
    # Weights stay out of the shared arena's pool, so that closing a session frees them.
    "use_device_allocator_for_initializers": "1",
    # By default, a MatMul with INT8 weights has its float input quantised too.
    "qdq_matmulnbits_accuracy_level": "1",
}
# Without VNNI, the u8 x s8 kernels add pairs of products in 16 bits, which saturates. On such a
# CPU, this rewrites the weights for the u8 x u8 kernels, which do not.
_EXACT_INTEGER_KERNELS = {"x64quantprecision": "1"}
_NO_INTEGER_KERNELS = {"disable_quant_qdq": "1"}


class OnnxRuntimeEngine(Engine):
    def __init__(self, graph: Graph, threads: int, bound: Mapping[str, Resident]) -> None:
        self._graph, self._bound = graph, bound
        try:
            self._session = _open_session(graph.path, threads)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            raise EngineError(f"ONNX Runtime cannot load {graph.path}: {_reason(error)}") from error
        self.inputs = {
            arg.name: self._spec(arg) for arg in self._session.get_inputs() if arg.name not in bound
        }
        self.outputs = {arg.name: self._spec(arg) for arg in self._session.get_outputs()}

    def run(
        self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        if self._session is None:
            raise EngineError(f"Cannot run {self._graph.path.name}: its backend is closed.")
        shapes = feed_shapes(self._graph, self.inputs, feeds)
        names = fetched_names(self._graph, self.outputs, fetch)
        try:
            joined = {name: _joined(feed) for name, feed in feeds.items()}
            arrays = self._session.run(names, {**self._bound, **joined})
        except Exception as error:
            raise EngineError(f"{cannot_run(self._graph, shapes)}: {_reason(error)}") from error
        return dict(zip(names, arrays, strict=False))  # No names means every output.

    def close(self) -> None:
        self._session = None

    def _spec(self, arg: Any) -> TensorSpec:
        element = arg.type.removeprefix("tensor(").removesuffix(")")
        try:
            dtype = np.dtype(_NUMPY_NAMES.get(element, element))
        except TypeError:
            raise EngineError(
                f"{arg.name!r} of {self._graph.path} is a {arg.type}; expected a numeric tensor."
            ) from None
        return TensorSpec(tuple(size if isinstance(size, int) else -1 for size in arg.shape), dtype)


class OnnxRuntimeBackend:
    name = "onnxruntime"
    dialect: Dialect = "onnxruntime"
    dialects: Sequence[Dialect] = (dialect,)
    builds = 0

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise EngineError(f"The number of threads must be at least 1, not {threads}.")
        self.threads = threads or allowed_cores()
        self.version: str = ort.__version__
        self.device = _processor_name()
        self.fingerprint = f"onnxruntime {self.version} on {self.device}"
        self.uncaptured: dict[str, str] = {}
        self._engines: WeakSet[OnnxRuntimeEngine] = WeakSet()

    def load(self, graph: Graph, bound: Mapping[str, Resident] | None = None) -> OnnxRuntimeEngine:
        engine = OnnxRuntimeEngine(graph, self.threads, bound or {})
        self._engines.add(engine)
        _return_freed_memory()
        return engine

    def unload(self, engine: Engine) -> None:
        assert isinstance(engine, OnnxRuntimeEngine)
        engine.close()
        _return_freed_memory()

    def discard(self, graph: Graph) -> None:
        """Nothing is cached."""

    def upload(self, array: NDArray[Any]) -> Resident:
        return np.asarray(array, order="C")

    def zeros(self, spec: TensorSpec) -> Resident:
        return np.zeros(spec.shape, spec.dtype)

    def stage(self, arrays: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
        return np.concatenate(arrays, axis=None)

    def overwrite(self, tensor: Resident, offset: int, staged: object) -> None:
        content = np.asarray(staged)
        np.asarray(tensor).reshape(-1).view(np.uint8)[offset : offset + len(content)] = content

    def download(self, tensor: Resident) -> NDArray[Any]:
        return np.array(tensor)

    def close(self) -> None:
        for engine in self._engines:
            engine.close()


def _open_session(path: Path, threads: int) -> ort.InferenceSession:
    def session(settings: Mapping[str, str]) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # It takes one more block for each new input shape.
        for key, value in settings.items():
            options.add_session_config_entry(f"session.{key}", value)
        return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])

    _share_one_arena()
    try:
        return session(_SETTINGS | _EXACT_INTEGER_KERNELS)
    except Exception:
        # That rewrite fails on weights that share a zero point, as onnxsim leaves them.
        # A graph with any other fault fails again here.
        return session(_SETTINGS | _NO_INTEGER_KERNELS)


@cache
def _share_one_arena() -> None:
    """Sessions run in turn, so together they need only as much memory as the largest does."""
    arena = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    with suppress(RuntimeError):  # The application has registered one already.
        ort.create_and_register_allocator(arena, ort.OrtArenaCfg({}))


def _return_freed_memory() -> None:
    """Loading makes passing copies of the weights, which glibc would keep for good once freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _joined(feed: Feed) -> NDArray[Any]:
    parts = [np.asarray(part) for part in parts_of(feed)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _reason(error: Exception) -> str:
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error)).strip()


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return found[1].strip() if found else f"{platform.machine()} CPU"
