"""Where results go: each output is a context manager with `write(result)`."""

from .fan_out import Outputs, open_outputs
from .files.sink import Sink
from .pictures.annotated import AnnotatedVideo
from .pictures.drawing import draw_people
from .records import EventsWriter, FramesWriter, TubesWriter
from .settings import EvidenceSettings, HttpSettings, MqttSettings, OutputSettings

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
