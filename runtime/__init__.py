"""Run a bundle on video. This package imports neither PyTorch nor onnx."""

from ..common.errors import ActedgeError
from .bundle.folder import Bundle
from .bundle.forms import Fallback
from .config import Config, load_config
from .pipeline import Pipeline
from .results import Event, FrameResult, People, Segment, Tube

__all__ = [
    "ActedgeError",
    "Bundle",
    "Config",
    "Event",
    "Fallback",
    "FrameResult",
    "People",
    "Pipeline",
    "Segment",
    "Tube",
    "load_config",
]
