"""Temporal action detection: when each action starts and ends in an untrimmed video."""

from .analyser import BACKBONE, HEAD, SegmentAnalyser

__all__ = ["BACKBONE", "HEAD", "SegmentAnalyser"]
