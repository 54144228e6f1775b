"""From what a user types to a live source, and USB cameras, whose address holds their mode."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

import av

from ...common.errors import ActedgeError
from ...common.secrets import is_url
from ...engines.gpu import is_jetson
from .feed import LiveSettings, LiveSource, PacketFeed, feed_of
from .gstreamer import PREFIX, GStreamerPipeline, JetsonStream
from .network import NetworkStream

_DEVICE = re.compile(r"/dev/(video\d|v4l/)")
_OPTIONS = {"size": "video_size", "fps": "framerate", "format": "input_format"}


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


class UsbCamera(LiveSource):
    """`/dev/video0`, or `/dev/video0?size=1280x720&fps=30&format=mjpeg`."""

    def __init__(self, address: str) -> None:
        self.name, _, query = address.partition("?")
        self._device = self.name
        given = dict(parse_qsl(query, keep_blank_values=True))
        if unknown := sorted(set(given) - set(_OPTIONS)):
            raise ActedgeError(
                f"{self.name} has no setting `{unknown[0]}`. It takes {', '.join(_OPTIONS)}."
            )
        self._options = {_OPTIONS[key]: value for key, value in given.items()}

    @contextmanager
    def connect(self, settings: LiveSettings) -> Iterator[PacketFeed]:
        with av.open(
            self._device,
            format="v4l2",
            container_options={**self._options, "fpsprobesize": "0"},
            # The device cannot be opened again until this wait has ended.
            timeout=(settings.connect_s + 0.5, settings.stall_s + 0.5),
        ) as container:
            feed = feed_of(container)
            # The reader holds the driver's last packet, which must go before the device does.
            with closing(feed.packets) as packets:
                yield replace(feed, packets=(copy for copy in map(detached, packets)))


def detached(packet: av.Packet[Any]) -> av.Packet[Any]:
    """A copy. The driver's own buffers are unmapped when the camera is unplugged."""
    copy: av.Packet[Any] = av.Packet(packet.size)
    memoryview(copy)[:] = memoryview(packet)
    copy.pts, copy.dts, copy.is_keyframe = packet.pts, packet.dts, packet.is_keyframe
    return copy
