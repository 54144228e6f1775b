"""Run ONNX graphs on TensorRT, or on ONNX Runtime where there is no NVIDIA GPU."""

from .backends import BackendName, open_backend
from .cache import cache_dir
from .errors import EngineError
from .protocol import Backend, Dialect, Engine, Feed, Graph, Precision, Resident, TensorSpec

__all__ = [
    "Backend",
    "BackendName",
    "Dialect",
    "Engine",
    "EngineError",
    "Feed",
    "Graph",
    "Precision",
    "Resident",
    "TensorSpec",
    "cache_dir",
    "open_backend",
]
