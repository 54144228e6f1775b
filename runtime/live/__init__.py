"""Cameras and streams: capture that never blocks the chain, and never gives up."""

from .address import is_live_address, live_source
from .feed import MAX_LIVE_SOURCES, LiveSource
from .replay import Replay

__all__ = ["MAX_LIVE_SOURCES", "LiveSource", "Replay", "is_live_address", "live_source"]
