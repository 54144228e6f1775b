"""Where results go: each output is a context manager with `write(result)`."""

from .annotated import AnnotatedVideo
from .drawing import draw_people
from .fan_out import Outputs, open_outputs
from .records import EventsWriter, FramesWriter, TubesWriter
from .settings import EvidenceSettings, HttpSettings, MqttSettings, OutputSettings
from .sink import Sink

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
