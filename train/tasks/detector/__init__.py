"""Training YOWO and YOWOv2."""

from .lesson import check_detector, detector_lesson

__all__ = ["check_detector", "detector_lesson"]
