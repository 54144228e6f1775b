"""Where results go: each output is a context manager with `write(result)`."""

from .files.sink import Sink
from .pictures.annotated import AnnotatedVideo
from .pictures.drawing import draw_people
from .records import EventsWriter, FramesWriter, TubesWriter
from .settings import EvidenceSettings, HttpSettings, MqttSettings, OutputSettings
from .table import Outputs, open_outputs

__all__ = [
    "AnnotatedVideo",
    "EventsWriter",
    "EvidenceSettings",
    "FramesWriter",
    "HttpSettings",
    "MqttSettings",
    "OutputSettings",
    "Outputs",
    "Sink",
    "TubesWriter",
    "draw_people",
    "open_outputs",
]
