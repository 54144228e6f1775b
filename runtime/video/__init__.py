"""Frames from video files, image folders and Python, and H.264 out."""

from .file import VideoFile
from .find import find_sources
from .frame import MAX_SIDE, Frame, Source
from .images import ArraySource, ImageSequence
from .writer import write_video

__all__ = [
    "MAX_SIDE",
    "ArraySource",
    "Frame",
    "ImageSequence",
    "Source",
    "VideoFile",
    "find_sources",
    "write_video",
]
