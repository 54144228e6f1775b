"""What every live source offers: a feed of packets, as often as it is asked for one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, cast

import av
import msgspec
from av.container import InputContainer

from ...common.errors import ActedgeError
from ..bundle.settings import Settings
from ..video.frame import MAX_SIDE, check_size

MAX_LIVE_SOURCES = 64

_Wait = Annotated[float, msgspec.Meta(ge=0.01, le=600)]

ENDED = "the stream ended"


class LiveSettings(Settings, frozen=True, kw_only=True):
    """
    Attributes:
        queue_frames: The most decoded frames that wait for the networks, for each source.
        max_wait_s: A frame that has waited longer is dropped, if there is a newer one. Raising it
            rides out longer hiccups, at that much latency under load.
        stall_s: A source that sends nothing for this long is offline. One whose pictures come
            further apart gets longer, up to `connect_s`.
        connect_s: How long a source may take to give a picture, which needs a key frame.
        max_retry_s: The pause between two attempts to connect doubles up to this.
        snapshot_fps: The most requests a second to an address that gives one picture for each.
        verify_tls: Whether an `https` or `rtsps` source must have a trusted certificate.
    """

    queue_frames: Annotated[int, msgspec.Meta(ge=1, le=256)] = 16
    max_wait_s: _Wait = 0.3
    stall_s: _Wait = 2.0
    connect_s: _Wait = 15.0
    max_retry_s: _Wait = 2.0
    snapshot_fps: Annotated[float, msgspec.Meta(ge=0.1, le=60)] = 10.0
    verify_tls: bool = True


class Refused(ActedgeError):
    """The camera would not take the password."""


@dataclass(frozen=True)
class PacketFeed:
    """One connection. All but `packets` stay valid after it has closed."""

    codec: av.VideoCodecContext
    pixel_aspect: Fraction | None
    # Seconds in a unit of the timestamps; None where FFmpeg only makes them up.
    tick_s: float | None
    packets: Generator[av.Packet[Any]]
    # Ends a wait for a packet from another thread, where that can be done.
    abort: Callable[[], None] | None = None


class LiveSource(ABC):
    """A source that sets its own pace, and has no end. Its `name` holds no secret."""

    name: str
    frame_count = None

    @abstractmethod
    def connect(self, settings: LiveSettings) -> AbstractContextManager[PacketFeed]:
        """Called on a thread of its own. No wait may last much longer than `settings` allow."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def timeouts_s(settings: LiveSettings) -> tuple[float, float]:
    """For `av.open`. They come after our own, since FFmpeg reports them as damaged data."""
    return settings.connect_s + 0.5, max(settings.stall_s, settings.connect_s) + 0.5


def feed_of(container: InputContainer) -> PacketFeed:
    if not container.streams.video:
        raise ActedgeError("it sends no video")
    stream = container.streams.video[0]
    codec = stream.codec_context
    if codec is None:
        raise ActedgeError("FFmpeg cannot decode its codec")
    check_size("its picture", codec.height, codec.width)
    codec.options = {"max_pixels": str(MAX_SIDE**2)}
    codec.thread_type = "SLICE"  # Each frame thread would hold back one picture.
    unstamped = container.format.flags & cast(int, av.format.Flags.no_timestamps.value)
    return PacketFeed(
        codec,
        stream.sample_aspect_ratio,
        None if unstamped or not stream.time_base else float(stream.time_base),
        (packet for packet in container.demux(stream) if packet.size),
    )
