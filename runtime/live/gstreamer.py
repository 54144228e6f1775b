"""GStreamer pipelines, in a process of their own: one that hangs or crashes can be replaced."""

from __future__ import annotations

import ctypes.util
import json
import os
import re
import shlex
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import IO

import av

from ...common.errors import ActedgeError
from ...common.secrets import HIDDEN, fingerprint, redact, split_address
from ..video.hardware import DECODER_ELEMENTS
from . import gst_launch
from .feed import LiveSettings, LiveSource, PacketFeed, Refused, feed_of, timeouts_s
from .network import checked_address, escaped_url

PREFIX = "gst:"

# Matroska carries the times and colours. It cannot describe the padding that GStreamer gives to
# other sizes, so those are scaled, and the pixels' shape says how to scale them back.
_TAIL = (
    "! videoconvert ! videoscale ! video/x-raw,format=I420,width=[8,16384,8],height=[2,16384,2] "
    "! matroskamux streamable=true ! fdsink"
)
# FFmpeg looks at its timeout only between reads, so each must return.
_READ_TIMEOUT = struct.pack("ll", 0, 200_000)
_GRACE_S = 0.5
# How rtspsrc and souphttpsrc word the statuses 401 and 403.
_REFUSAL = re.compile(r"Unauthorized|Not authorized|Forbidden")
_NO_TRANSPORT = "You might need to allow more transport protocols"
_LOGIN = ("user-id=", "user-pw=")
_BT709, _UNSPECIFIED = 1, 2  # Of FFmpeg's AVColorSpace.


class _NoTransport(ActedgeError):
    """The camera does not send RTP in the way that was asked for."""


class GStreamerPipeline(LiveSource):
    """`elements` are the arguments of `gst-launch-1.0`, up to raw video in main memory."""

    def __init__(self, elements: Sequence[str]) -> None:
        self._elements = elements
        if not elements or elements[0].startswith("-"):
            raise ActedgeError(f"What follows {PREFIX} is not a pipeline, such as {PREFIX}v4l2src.")
        if not ctypes.util.find_library("gstreamer-1.0"):
            raise ActedgeError("A source needs GStreamer: sudo apt install gstreamer1.0-tools")

    @classmethod
    def parse(cls, address: str) -> GStreamerPipeline:
        try:
            elements = shlex.split(address.removeprefix(PREFIX))
        except ValueError as error:
            raise ActedgeError(f"Cannot read the GStreamer pipeline: {error}.") from None
        # Pipelines are often copied from programs that use OpenCV, which ends them in this way.
        if "appsink" in elements[1:]:
            elements = elements[: elements.index("appsink", 1) - 1]
        return cls(elements)

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        """The first element, and a fingerprint of all but the logins."""
        first = self._elements[0] if re.fullmatch(r"\w+", self._elements[0]) else HIDDEN
        lasting = [_without_login(word) for word in self._elements if not word.startswith(_LOGIN)]
        return f"{PREFIX}{first}~{fingerprint(shlex.join(lasting))}"

    def connect(self, settings: LiveSettings) -> AbstractContextManager[PacketFeed]:
        return _feed(self._elements, settings)


class JetsonStream(GStreamerPipeline):
    """An RTSP camera through a Jetson's decoder."""

    def __init__(self, url: str) -> None:
        self._address = checked_address(url)
        super().__init__(["rtspsrc", f"location={escaped_url(self._address)}", "latency=100"])

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return self._address.name

    @contextmanager
    def connect(self, settings: LiveSettings) -> Iterator[PacketFeed]:
        source = [*self._elements, *([] if settings.verify_tls else ["tls-validation-flags=0"])]
        rest = f"! application/x-rtp,media=video ! parsebin ! {DECODER_ELEMENTS} ! video/x-raw"
        with ExitStack() as stack:
            try:  # Given the choice, rtspsrc would take UDP.
                feed = stack.enter_context(
                    _feed([*source, "protocols=tcp", *rest.split()], settings)
                )
            except _NoTransport:
                feed = stack.enter_context(_feed([*source, *rest.split()], settings))
            yield feed


def _without_login(word: str) -> str:
    key, _, value = word.partition("=")
    address = split_address(value)
    return f"{key}={address.scheme}://{address.host}{address.path}" if address else word


@contextmanager
def _feed(elements: Sequence[str], settings: LiveSettings) -> Iterator[PacketFeed]:
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _READ_TIMEOUT)
    # NVIDIA's elements print to standard output, so the pictures take another way.
    with (
        ours,
        _launched([*elements, *_TAIL.split(), f"fd={theirs.fileno()}"], theirs) as process,
        av.open(
            f"pipe:{ours.fileno()}",
            format="matroska",
            container_options={"probesize": "32", "fpsprobesize": "0"},
            timeout=timeouts_s(settings),
        ) as container,
    ):
        feed = feed_of(container)
        # Where caps name no colours, GStreamer means BT.709 above this height (video-info.c).
        if feed.codec.colorspace == _UNSPECIFIED and feed.codec.height > 576:
            feed.codec.colorspace = _BT709
        yield replace(feed, abort=process.terminate)


@contextmanager
def _launched(elements: Sequence[str], output: socket.socket) -> Iterator[subprocess.Popen[str]]:
    """Run for the length of the block. What it complained of replaces FFmpeg's `end of file`."""
    with output:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", gst_launch.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[output.fileno()],
            env={**os.environ, "LANGUAGE": "C"},  # Its complaints are known by their English words.
            start_new_session=True,  # Or Ctrl-C would reach it first, and look like a fault.
            text=True,
            errors="replace",
        )
    assert process.stdin
    report: list[str] = []
    listener = threading.Thread(target=_listen, args=(process.stderr, report), daemon=True)
    listener.start()
    try:
        with process.stdin:
            print(json.dumps(elements), file=process.stdin, flush=True)
            yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
        process.kill()
        process.wait()
        listener.join(_GRACE_S)
        if report:
            raise _complaint(report[0], elements) from None


def _listen(lines: IO[str], report: list[str]) -> None:
    with lines:
        for line in lines:
            if line.startswith(gst_launch.MARK):
                report.append(json.loads(line.removeprefix(gst_launch.MARK)))


def _complaint(message: str, elements: Sequence[str]) -> ActedgeError:
    """Of what GStreamer quotes from a pipeline, only the names of elements and properties stay."""
    kind = Refused if _REFUSAL.search(message) else ActedgeError
    names = {
        word for before, word in zip(["!", *elements], elements, strict=False) if before == "!"
    }
    names |= {word.partition("=")[0] for word in elements if "=" in word}
    pieces = message.split('"')
    for index in range(1, len(pieces), 2):
        if pieces[index] not in names or not re.fullmatch(r"[\w-]+", pieces[index]):
            pieces[index:] = [HIDDEN, ""]  # A value can hold quotes itself.
            break
    text = "GStreamer says: " + redact('"'.join(pieces)).rstrip(".")
    return _NoTransport(text) if _NO_TRANSPORT in message else kind(text)
