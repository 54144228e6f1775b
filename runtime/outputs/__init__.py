"""Where results go. table.py lists every output, and says how to add one."""

from .files.writers import EventsWriter, FramesWriter, TubesWriter
from .pictures.annotated import AnnotatedVideo
from .pictures.drawing import draw_people
from .settings import EvidenceSettings, HttpSettings, MqttSettings, OutputSettings
from .table import open_outputs

__all__ = [
    "AnnotatedVideo",
    "EventsWriter",
    "EvidenceSettings",
    "FramesWriter",
    "HttpSettings",
    "MqttSettings",
    "OutputSettings",
    "TubesWriter",
    "draw_people",
    "open_outputs",
]
