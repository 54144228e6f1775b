"""GStreamer pipelines, in a process of their own: one that hangs or crashes can be replaced."""

from __future__ import annotations

import atexit
import os
import re
import shlex
import shutil
import socket
import struct
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import av

from ..errors import ActedgeError
from ..secrets import redact
from ..video.jetson import DECODER_ELEMENTS
from .feed import Feed, LiveSource, Refused, feed_of, timeouts_s
from .network import escaped_url
from .settings import LiveSettings

PREFIX = "gst:"

_LAUNCHER = "gst-launch-1.0"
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
_REFUSAL = re.compile(r": (Unauthorized|Not authorized|Forbidden)")
_BT709, _UNSPECIFIED = 1, 2  # Of FFmpeg's AVColorSpace.


class GStreamerPipeline(LiveSource):
    """`elements` are the arguments of `gst-launch-1.0`, up to raw video in main memory."""

    def __init__(self, name: str, elements: Sequence[str]) -> None:
        self.name = name
        self._elements = elements
        if not elements or elements[0].startswith("-"):
            raise ActedgeError(f"{name} is not a pipeline, such as {PREFIX}v4l2src.")
        if not shutil.which(_LAUNCHER):
            raise ActedgeError(f"{name} needs {_LAUNCHER}: sudo apt install gstreamer1.0-tools")

    @classmethod
    def parse(cls, address: str) -> GStreamerPipeline:
        try:
            elements = shlex.split(address.removeprefix(PREFIX))
        except ValueError as error:
            raise ActedgeError(f"Cannot read {redact(address)}: {error}.") from None
        # Pipelines are often copied from programs that use OpenCV, which ends them in this way.
        if "appsink" in elements[1:]:
            elements = elements[: elements.index("appsink", 1) - 1]
        return cls(redact(address), elements)

    @classmethod
    def decoding(cls, url: str) -> GStreamerPipeline:
        """An RTSP camera through a Jetson's decoder."""
        source = ["rtspsrc", f"location={escaped_url(url)}", "protocols=tcp", "latency=100"]
        rest = f"! application/x-rtp,media=video ! parsebin ! {DECODER_ELEMENTS} ! video/x-raw"
        return cls(redact(url), [*source, *rest.split()])

    @contextmanager
    def connect(self, settings: LiveSettings) -> Iterator[Feed]:
        ours, theirs = socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _READ_TIMEOUT)
        # NVIDIA's elements print to standard output, so the pictures take another way.
        command = [_LAUNCHER, "-q", *self._elements, *_TAIL.split(), f"fd={theirs.fileno()}"]
        with (
            ours,
            _launched(command, theirs),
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
            yield feed


@contextmanager
def _launched(command: Sequence[str], output: socket.socket) -> Iterator[None]:
    """Run for the length of the block. What it complained of replaces FFmpeg's `end of file`."""
    with output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[output.fileno()],
            env={**os.environ, "LANGUAGE": "C"},  # Its complaints are known by their English words.
            start_new_session=True,  # Or Ctrl-C would reach it first, and look like a fault.
            text=True,
            errors="replace",
        )
    atexit.register(process.kill)
    complaints: deque[str] = deque(maxlen=4)
    listener = threading.Thread(target=_listen, args=(process.stderr, complaints), daemon=True)
    listener.start()
    try:
        yield
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
        process.kill()
        process.wait()
        atexit.unregister(process.kill)
        listener.join(_GRACE_S)
        if complaints:
            kind = Refused if _REFUSAL.search(complaints[0]) else ActedgeError
            raise kind(f"GStreamer says: {complaints[0]}") from None


def _listen(lines: IO[str], complaints: deque[str]) -> None:
    with lines:
        for line in lines:
            if line.startswith(("ERROR: ", "WARNING: erroneous pipeline")):
                complaints.append(line.partition(": ")[2].strip().rstrip("."))
