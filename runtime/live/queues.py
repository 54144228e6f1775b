"""The two places where a live source waits. Each is bounded, and drops what is oldest."""

from __future__ import annotations

import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import av

from ..video import Frame

# A decoder that keeps up has a packet or two waiting. One that is this far behind will not recover.
MOST_PACKETS = 64
PACKET_WAIT_S = 1.0


@dataclass(frozen=True)
class Received:
    packet: av.Packet[Any]
    arrived_s: float
    # Its place in the connection, counting the packets that were dropped.
    number: int


@dataclass(frozen=True)
class Captured:
    frame: Frame
    arrived_s: float
    decode_s: float


@dataclass(frozen=True)
class Outage:
    reason: str
    time_s: float
    arrived_s: float


class PacketQueue:
    """Between the network and the decoder, so that a backlog cannot hide in the socket.

    A packet is of no use without those before it, so a drop reaches to the next key frame.
    """

    def __init__(self) -> None:
        self._waiting: deque[Received] = deque()
        self._changed = threading.Condition()
        self._count = 0
        self._skipping = False
        self.last_arrival_s: float | None = None
        self.closed = False

    def put(self, packet: av.Packet[Any], arrived_s: float) -> None:
        with self._changed:
            waiting = self._waiting
            self._count += 1
            self.last_arrival_s = arrived_s
            if self._skipping and not packet.is_keyframe:
                return
            waiting.append(Received(packet, arrived_s, self._count - 1))
            while waiting and (
                len(waiting) > MOST_PACKETS or arrived_s - waiting[0].arrived_s > PACKET_WAIT_S
            ):
                waiting.popleft()
                while waiting and not waiting[0].packet.is_keyframe:
                    waiting.popleft()
            self._skipping = not waiting
            self._changed.notify()

    def get(self, timeout_s: float) -> Received | None:
        """None if nothing comes in time, or the queue is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self.closed, timeout_s)
            return self._waiting.popleft() if self._waiting else None

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify()


class FrameQueue:
    """Between the decoder and the networks. An outage is never dropped."""

    def __init__(self, most_frames: int, max_wait_s: float) -> None:
        self._most_frames, self._max_wait_s = most_frames, max_wait_s
        self._waiting: deque[Captured | Outage] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self.frames = 0

    def put(self, item: Captured | Outage) -> None:
        with self._changed:
            if isinstance(item, Captured):
                self._waiting.append(item)
                self.frames += 1
                self._drop_stale()
            elif not (self._waiting and isinstance(self._waiting[-1], Outage)):
                self._waiting.append(item)
            self._changed.notify()

    def get(self) -> Captured | Outage | None:
        """Waits for the next item. None once the queue is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if self._closed:
                return None
            self._drop_stale()
            item = self._waiting.popleft()
            self.frames -= isinstance(item, Captured)
            return item

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._waiting.clear()
            self._changed.notify()

    def _drop_stale(self) -> None:
        waiting, oldest_s = self._waiting, time.monotonic() - self._max_wait_s
        while self.frames > 1:
            first = int(isinstance(waiting[0], Outage))
            if self.frames <= self._most_frames and waiting[first].arrived_s >= oldest_s:
                return
            del waiting[first]
            self.frames -= 1
            if first and isinstance(waiting[1], Outage):  # Nothing is left of that connection.
                del waiting[1]
