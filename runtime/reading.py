"""Decoding a source ahead of the networks, on a thread of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter
from typing import TypeAlias

from .clip_features import Following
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
    following: Following | None = None


def prepare(
    frame: Frame | KeypointFrame, clock: TickClock, pixels: Pixels, decode_s: float
) -> Arrival:
    advance = clock.advance(frame.time_s, frame.size_hw)
    if not advance.ticks:
        return Arrival(frame, advance, None, decode_s, 0.0)
    if isinstance(frame, KeypointFrame):
        return Arrival(frame, advance, frame, decode_s, 0.0)
    start = perf_counter()
    image = frame.image
    converted = perf_counter()
    view = pixels.view(image)
    return Arrival(frame, advance, view, decode_s + converted - start, perf_counter() - converted)


class Reader:
    """`wake` is called, on the decoding thread, whenever a frame has been read."""

    def __init__(
        self,
        source: AnySource,
        clock: TickClock,
        pixels: Pixels,
        wake: Callable[[], None] | None = None,
    ) -> None:
        self._frames: Iterator[Frame | KeypointFrame] = iter(source)
        self._clock = clock
        self._pixels = pixels
        self._wake = wake
        self._thread = ThreadPoolExecutor(1, "actedge-decode")
        self._ahead = deque(self._request() for _ in range(_READ_AHEAD_FRAMES))

    def ready(self) -> bool:
        """Whether `take`, and `at_end` after it, would return at once."""
        return self._ahead[1].done()

    def take(self) -> Arrival | None:
        """The next frame, or None after the last. The source's errors are raised here."""
        self._ahead.append(self._request())
        return self._ahead.popleft().result()

    def at_end(self) -> bool:
        following = self._ahead[0]
        return following.exception() is None and following.result() is None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._frames = iter(())  # Dropping the generator closes its file.

    def _request(self) -> Future[Arrival | None]:
        future = self._thread.submit(self._read)
        if wake := self._wake:
            future.add_done_callback(lambda _: wake())
        return future

    def _read(self) -> Arrival | None:
        start = perf_counter()
        frame = next(self._frames, None)
        if frame is None:
            return None
        return prepare(frame, self._clock, self._pixels, perf_counter() - start)
