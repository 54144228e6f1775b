"""Decoding a source ahead of the networks, on a thread of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter
from typing import TypeAlias

from .pixels import Pixels, View
from .skeleton.keypoint_files import KeypointFile, KeypointFrame
from .ticks import Advance, TickClock
from .video import Frame, Source

AnySource: TypeAlias = Source | KeypointFile

_READ_AHEAD_FRAMES = 4


@dataclass(frozen=True)
class Arrival:
    """A decoded frame. One that stands for no tick has no `content`, and is never converted."""

    frame: Frame | KeypointFrame
    advance: Advance
    content: View | KeypointFrame | None
    decode_s: float
    resize_s: float


class Reader:
    def __init__(self, source: AnySource, clock: TickClock, pixels: Pixels) -> None:
        self._frames: Iterator[Frame | KeypointFrame] = iter(source)
        self._clock = clock
        self._pixels = pixels
        self._thread = ThreadPoolExecutor(1, "actedge-decode")
        self._ahead: deque[Future[Arrival | None]] = deque(
            self._thread.submit(self._read) for _ in range(_READ_AHEAD_FRAMES)
        )

    def take(self) -> Arrival | None:
        """The next frame, or None after the last. The source's errors are raised here."""
        self._ahead.append(self._thread.submit(self._read))
        return self._ahead.popleft().result()

    def at_end(self) -> bool:
        following = self._ahead[0]
        return following.exception() is None and following.result() is None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._frames = iter(())  # Dropping the generator closes its file.

    def _read(self) -> Arrival | None:
        start = perf_counter()
        frame = next(self._frames, None)
        if frame is None:
            return None
        advance = self._clock.advance(frame.time_s, frame.size_hw)
        if not advance.ticks or isinstance(frame, KeypointFrame):
            content = frame if isinstance(frame, KeypointFrame) and advance.ticks else None
            return Arrival(frame, advance, content, perf_counter() - start, 0.0)
        image = frame.image
        decoded = perf_counter()
        view = self._pixels.view(image)
        return Arrival(frame, advance, view, decoded - start, perf_counter() - decoded)
