"""From what a user types to a live source."""

from __future__ import annotations

import os
import re

from ...common.secrets import is_url
from ...engines.gpu import is_jetson
from .feed import LiveSource
from .gstreamer import PREFIX, GStreamerPipeline, JetsonStream
from .network import NetworkStream
from .usb import UsbCamera

_DEVICE = re.compile(r"/dev/(video\d|v4l/)")


def is_live_address(given: str | os.PathLike[str]) -> bool:
    text = os.fspath(given)
    return bool(is_url(text) or _DEVICE.match(text) or text.startswith(PREFIX))


def live_source(given: str | os.PathLike[str], *, hardware: bool = False) -> LiveSource:
    """Check the address. Nothing is opened yet, since a camera may be away at first."""
    address = os.fspath(given)
    if address.startswith(PREFIX):
        return GStreamerPipeline.parse(address)
    if _DEVICE.match(address):
        return UsbCamera(address)
    if hardware and is_jetson():
        if address.strip().lower().startswith("rtsp"):
            return JetsonStream(address)
        hardware = False  # FFmpeg cannot reach a Jetson's decoder.
    return NetworkStream(address, hardware=hardware)
