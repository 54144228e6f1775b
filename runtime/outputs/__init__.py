"""Where results go: each sink is a context manager with `write(result)`."""

from .annotated import AnnotatedVideo
from .drawing import draw_people
from .records import EventsWriter, FramesWriter, TubesWriter
from .sink import Sink

__all__ = ["AnnotatedVideo", "EventsWriter", "FramesWriter", "Sink", "TubesWriter", "draw_people"]
