"""Training YOWO and YOWOv2."""

from .lesson import detector_lesson

__all__ = ["detector_lesson"]
