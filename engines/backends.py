"""Choosing a backend."""

from __future__ import annotations

from typing import Literal, TypeAlias

from .protocol import Backend

BackendName: TypeAlias = Literal["auto", "tensorrt", "onnxruntime"]


def open_backend(name: BackendName = "auto", *, threads: int | None = None) -> Backend:
    """Start a backend. `threads` limits ONNX Runtime, which otherwise takes the allowed cores."""
    from .errors import EngineError
    from .onnxruntime_backend import OnnxRuntimeBackend

    if name == "tensorrt":
        raise EngineError("TensorRT is not available. Use --backend onnxruntime.")
    return OnnxRuntimeBackend(threads)
