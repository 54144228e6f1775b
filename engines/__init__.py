"""Run ONNX graphs on TensorRT, or on ONNX Runtime where there is no NVIDIA GPU."""

import os

from ..common.errors import BuildError, EngineError
from .backends import BackendName, open_backend
from .cache import cache_dir
from .protocol import Backend, Dialect, Engine, Graph, Pending, Precision, Resident, TensorSpec

# ONNX Runtime's own builds report to Microsoft unless this is set before the library starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Backend",
    "BackendName",
    "BuildError",
    "Dialect",
    "Engine",
    "EngineError",
    "Graph",
    "Pending",
    "Precision",
    "Resident",
    "TensorSpec",
    "cache_dir",
    "open_backend",
]
