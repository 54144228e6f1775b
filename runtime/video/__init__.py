"""Frames from video files, image folders and Python, and H.264 out."""

from .file import VideoFile
from .frame import Frame, Source
from .images import ArraySource, ImageSequence
from .writer import write_video

__all__ = ["ArraySource", "Frame", "ImageSequence", "Source", "VideoFile", "write_video"]
