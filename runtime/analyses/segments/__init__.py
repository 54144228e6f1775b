"""Temporal action detection: when each action starts and ends in an untrimmed video."""

from .analyser import BACKBONE, HEAD, follow

__all__ = ["BACKBONE", "HEAD", "follow"]
