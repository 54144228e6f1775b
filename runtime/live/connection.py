"""One connection to a live source, from dialling to the reason why it ended."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import av

from ...common.errors import ActedgeError
from ...common.secrets import redact
from .feed import ENDED, LiveSettings, LiveSource, PacketFeed, Refused
from .queues import PacketQueue

_LOOK_EVERY_S = 0.1
# A slow camera has stalled once this many of its usual gaps between pictures have passed.
_STALL_GAPS = 2.5


@dataclass(frozen=True)
class Decoded:
    picture: av.VideoFrame
    stamp_s: float | None
    arrived_s: float
    decode_s: float
    # How many packets were dropped since the picture before.
    skipped: int


class Connection:
    """Packets are received on a thread that does nothing else, and which may be left behind.

    So a driver or a name look-up that hangs holds up nobody.
    """

    feed: PacketFeed  # From the first packet on.
    refused = False  # Whether it ended because the camera would not take the password.

    def __init__(self, source: LiveSource, settings: LiveSettings) -> None:
        self._source, self._settings = source, settings
        self._packets = PacketQueue()
        self._reason = ENDED
        self.receiver = threading.Thread(target=self._receive, name="actedge-receive", daemon=True)
        self.receiver.start()

    def pictures(self) -> Iterator[Decoded]:
        """Ends only by raising the cause."""
        settings, packets = self._settings, self._packets
        last_picture_s = time.monotonic()
        expected = skipped = 0
        # Of the latest pictures. The first can come together, so the wait for them counts too.
        arrivals_s = deque([last_picture_s], maxlen=8)
        while True:
            received = packets.get(_LOOK_EVERY_S)
            now_s = time.monotonic()
            if received is None and packets.closed:
                raise ActedgeError(self._reason)
            silent_s = now_s - (packets.last_arrival_s or now_s)
            if received is None and silent_s > (stall_s := self._stall_s(arrivals_s)):
                raise ActedgeError(f"it sent nothing for {round(stall_s, 2):g} s")
            if received:
                skipped += received.number - expected
                expected = received.number + 1
                for picture in self._decode(received.packet):
                    last_picture_s = time.monotonic()
                    arrivals_s.append(received.arrived_s)
                    tick_s = self.feed.tick_s
                    stamp_s = picture.pts * tick_s if tick_s and picture.pts is not None else None
                    decode_s = last_picture_s - now_s
                    yield Decoded(picture, stamp_s, received.arrived_s, decode_s, skipped)
                    skipped = 0
            if now_s - last_picture_s > settings.connect_s:
                raise ActedgeError(f"it gave no picture for {settings.connect_s:g} s")

    def close(self) -> None:
        self._packets.close()
        if hasattr(self, "feed") and self.feed.abort:
            self.feed.abort()

    def _stall_s(self, arrivals_s: deque[float]) -> float:
        settings = self._settings
        if not (gaps := len(arrivals_s) - 1):
            return settings.stall_s
        # Two pictures are too few to show the pace.
        usual_s = (arrivals_s[-1] - arrivals_s[0]) / gaps if gaps > 2 else settings.connect_s
        return max(settings.stall_s, min(_STALL_GAPS * usual_s, settings.connect_s))

    def _decode(self, packet: av.Packet[av.VideoStream]) -> list[av.VideoFrame]:
        codec = self.feed.codec
        try:
            pictures = codec.decode(packet)
        except av.FFmpegError:  # As before the first key frame. The next one mends it.
            return []
        if codec.is_hwaccel:  # PyAV 17 leaves the colour tags behind on the GPU.
            for picture in pictures:
                picture.colorspace, picture.color_range = codec.colorspace, codec.color_range
        return pictures

    def _receive(self) -> None:
        try:
            with self._source.connect(self._settings) as feed:
                packets, self.feed = feed.packets, feed
                for packet in packets:
                    if self._packets.closed:
                        break
                    self._packets.put(packet, time.monotonic())
        except Exception as error:
            self._reason, self.refused = explain(error), isinstance(error, Refused)
            # In a cycle through its traceback, the decoder and its pictures would wait for a full
            # garbage collection, which a steady run may not have for days.
            error.__traceback__ = None
        finally:
            self._packets.close()


def explain(error: Exception) -> str:
    """The cause in a few words. FFmpeg's full message quotes the address, password and all."""
    if isinstance(error, av.FFmpegError | OSError) and error.strerror:
        return error.strerror
    text = str(error) if isinstance(error, ActedgeError) else f"{type(error).__name__}: {error}"
    return redact(text).rstrip(".")
