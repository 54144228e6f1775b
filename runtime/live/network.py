"""RTSP and HTTP cameras."""

from __future__ import annotations

import errno
import os
import ssl
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from ...common.errors import ActedgeError
from ...common.secrets import Address, shown, split_address
from ..video.hardware import nvdec_or_software
from .feed import ENDED, LiveSettings, LiveSource, PacketFeed, Refused, feed_of, timeouts_s

SCHEMES = ("rtsp", "rtsps", "http", "https")

_RTSP = {
    "format_whitelist": "rtsp",
    # Over UDP, a busy machine loses packets and sees smeared pictures, so it is the last resort.
    "rtsp_flags": "prefer_tcp",
    "buffer_size": str(2**22),  # For UDP, where a key frame comes in one burst.
    "allowed_media_types": "video",
    "probesize": "32",  # The session's description says all that a decoder needs.
}
# No playlists, which would have FFmpeg open whatever the server names.
_HTTP = {
    "format_whitelist": "mpjpeg,mjpeg,jpeg_pipe,mpegts,flv,live_flv,matroska,mov,h264,hevc",
    "analyzeduration": "200000",
}
_STILLS = ("jpeg_pipe", "mjpeg", "mpjpeg")
# A camera that is busy fails a request now and then.
_SNAPSHOT_TRIES = 3
_REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError)


class NetworkStream(LiveSource):
    """With `hardware`, NVDEC decodes what it can."""

    def __init__(self, url: str, *, hardware: bool = False) -> None:
        self._address = checked_address(url)
        self._rtsp = self._address.scheme.startswith("rtsp")
        self._hwaccel = nvdec_or_software(self._address.origin) if hardware else None

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return self._address.name

    @contextmanager
    def connect(self, settings: LiveSettings) -> Iterator[PacketFeed]:
        # FFmpeg has one error for all of these, and tells them apart only in its log.
        cause = "its host is unknown, or hung up"
        if settings.verify_tls and self._address.scheme.endswith("s"):
            cause += ", or has an untrusted certificate (see live.verify_tls)"
        try:
            with self._open(settings, self._hwaccel) as container:
                if not self._rtsp and container.duration and container.size:
                    raise ActedgeError("it is a recording, not a live stream; download it first")
                cause = ENDED
                feed = feed_of(container)
                if container.format.name in _STILLS:
                    feed = replace(feed, tick_s=None, packets=self._stills(feed, settings))
                yield feed
        except av.FFmpegError as error:  # Its full message quotes the address.
            kind = Refused if isinstance(error, _REFUSALS) else ActedgeError
            raise kind(cause if error.errno == errno.EIO else error.strerror) from None

    def _open(self, settings: LiveSettings, hwaccel: HWAccel | None = None) -> InputContainer:
        options = {
            **(_RTSP if self._rtsp else _HTTP),
            "protocol_whitelist": "tcp,udp,tls,rtp,http,https,httpproxy",
            "fpsprobesize": "0",
            "tls_verify": str(int(settings.verify_tls)),
        }
        # The FFmpeg in PyAV's wheels looks for certificates where its build machine kept them.
        if ca_file := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = ca_file
        url = escaped_url(self._address)
        # FFmpeg would take a stream called video.jpg for a still. A fragment is never sent.
        if not self._rtsp and url.lower().endswith((".jpg", ".jpeg")):
            url += "#"
        return av.open(
            url,
            container_options=options,
            metadata_errors="replace",
            timeout=timeouts_s(settings),
            hwaccel=hwaccel,
        )

    def _stills(self, feed: PacketFeed, settings: LiveSettings) -> Generator[av.Packet[Any]]:
        """The answer's pictures. If it has just one, it is a snapshot, and is asked for again."""
        count = failures = 0
        due_s = time.monotonic()
        for packet in feed.packets:
            count += 1
            yield packet
        while count == 1:
            due_s = max(due_s + 1 / settings.snapshot_fps, time.monotonic())
            time.sleep(max(0.0, due_s - time.monotonic()))
            try:
                with self._open(settings) as container:
                    yield from feed_of(container).packets
                failures = 0
            except av.FFmpegError as error:
                failures += 1
                if failures == _SNAPSHOT_TRIES or isinstance(error, _REFUSALS):
                    raise


def checked_address(url: str) -> Address:
    if url.strip().partition("://")[0].lower() not in SCHEMES:
        raise ActedgeError(
            f"{shown(url)} is not a kind of address that can be read. Use {', '.join(SCHEMES)}, "
            "or a GStreamer pipeline after `gst:`."
        )
    if not (address := split_address(url)):
        raise ActedgeError(
            f"{shown(url)} has no valid host and port. Write rtsp://USER:PASSWORD@HOST:PORT/PATH."
        )
    return address


def escaped_url(address: Address) -> str:
    """The address as FFmpeg takes it, from one whose password may be typed as it is."""
    login = quote(unquote_to_bytes(os.fsencode(address.login or "")), safe=":")
    return f"{address.scheme}://{login and f'{login}@'}{address.host}{address.path}"
