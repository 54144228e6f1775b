"""Decoding a source ahead of the networks, on a thread of its own."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from queue import SimpleQueue
from time import perf_counter
from typing import TypeAlias

from ...common.errors import ActedgeError
from ..analyses.contract import Sample
from ..bundle.manifest import Manifest
from ..keypoints.file import KeypointFile
from ..keypoints.frame import KeypointFrame
from ..people.feature_bank import FutureFrames
from ..preprocess.image_ops import FrameInputs, ImageOps
from ..video import Frame, Source
from .ticks import Advance, TickClock

AnySource: TypeAlias = Source | KeypointFile

_READ_AHEAD_FRAMES = 4


@dataclass(frozen=True)
class PreparedFrame:
    """A decoded frame. One that stands for no tick of the chain has no `content`."""

    frame: Frame | KeypointFrame
    advance: Advance
    content: FrameInputs | KeypointFrame | None
    decode_s: float
    resize_s: float
    samples: Mapping[str, Sample] = field(default_factory=dict)
    future_frames: FutureFrames | None = None
    arrived_s: float = 0.0  # When a live source's frame came, by the monotonic clock.

    @property
    def needs_a_network(self) -> bool:
        return bool(self.advance.ticks or self.samples)


class Preprocessor:
    """Puts one source's frames on the chain's ticks and on each analysis's, and sizes them."""

    def __init__(self, manifest: Manifest, image_ops: ImageOps) -> None:
        self._manifest, self._image_ops = manifest, image_ops
        self.restart()

    def restart(self) -> None:
        """Make the next frame a fresh start, however soon it comes."""
        manifest, gap_s = self._manifest, self._manifest.tracking.reset_gap_s
        self._clock = TickClock(manifest.rate_hz, gap_s, adapts=True)
        self._clocks = {name: TickClock(a.rate_hz, gap_s) for name, a in manifest.analyses.items()}

    def __call__(
        self, frame: Frame | KeypointFrame, decode_s: float, arrived_s: float = 0.0
    ) -> PreparedFrame:
        moment = frame.time_s, frame.size_hw
        advance = self._clock.advance(*moment)
        if not self._manifest.tracks_people:
            advance = Advance(0, advance.fresh)
        if isinstance(frame, KeypointFrame):
            return PreparedFrame(frame, advance, frame if advance.ticks else None, decode_s, 0.0)
        advances = {name: clock.advance(*moment) for name, clock in self._clocks.items()}
        due = {name: each for name, each in advances.items() if each.ticks}
        if not (advance.ticks or due):
            return PreparedFrame(frame, advance, None, decode_s, 0.0, arrived_s=arrived_s)
        start = perf_counter()
        picture = self._image_ops.picture(frame) if advance.ticks else None
        image = frame.image if due else None
        converted = perf_counter()
        inputs = None if picture is None else self._image_ops.prepare(picture)
        samples = {}
        if image is not None:
            analyses = self._manifest.analyses
            samples = {name: Sample(analyses[name].framing(image), due[name]) for name in due}
        resize_s = perf_counter() - converted
        decode_s += converted - start
        return PreparedFrame(
            frame, advance, inputs, decode_s, resize_s, samples, arrived_s=arrived_s
        )


class Reader:
    """`wake` is called, on the decoding thread, whenever a frame has been read."""

    def __init__(
        self,
        source: AnySource,
        prepare: Preprocessor,
        wake: Callable[[], None] | None = None,
    ) -> None:
        self._wake = wake
        # One more frame is read for each True. After the last come a None, or an error and a None.
        self._wanted: SimpleQueue[bool] = SimpleQueue()
        self._read: SimpleQueue[PreparedFrame | BaseException | None] = SimpleQueue()
        self._peeked: list[PreparedFrame | BaseException | None] = []
        self._closed = self._ended = False
        for _ in range(_READ_AHEAD_FRAMES):
            self._wanted.put(True)
        self._thread = threading.Thread(
            target=self._run, args=(iter(source), prepare), name="actedge-decode", daemon=True
        )
        self._thread.start()

    def ready(self) -> bool:
        """Whether `take`, and `at_end` after it, would return at once."""
        return self._ended or len(self._peeked) + self._read.qsize() >= 2

    def take(self) -> PreparedFrame | None:
        """The next frame, or None after the last. The source's errors are raised here."""
        if self.at_end():
            return None
        self._wanted.put(True)
        item = self._peeked.pop()
        if isinstance(item, BaseException):
            raise item
        return item

    def at_end(self) -> bool:
        if not self._peeked:
            self._peeked.append(self._read.get())
        return self._peeked[0] is None

    def close(self) -> None:
        self._closed = True
        self._wanted.put(False)
        self._thread.join()  # It drops the source's generator, which closes its file.

    def _run(self, frames: Iterator[Frame | KeypointFrame], prepare: Preprocessor) -> None:
        try:
            while self._wanted.get() and not self._closed:
                start = perf_counter()
                if (frame := next(frames, None)) is None:
                    break
                self._read.put(prepare(frame, perf_counter() - start))
                if self._wake:
                    self._wake()
        except BaseException as error:
            self._read.put(error)
        self._read.put(None)
        self._ended = True
        if self._wake:
            self._wake()


# Frames that stand for no tick wait too, and a fast enough video has any number of them.
MOST_HELD_FRAMES = 1024


class LookAhead:
    """Gives what `reader` gives, each frame with the `ticks` ticks that follow it.

    There are fewer only where the source ends, fails or starts afresh.
    """

    def __init__(self, reader: Reader, ticks: int, name: str) -> None:
        self._reader, self._ticks, self._name = reader, ticks, name
        self._held: deque[PreparedFrame] = deque()
        self._held_ticks = 0
        self._ended = False
        self._error: Exception | None = None

    def ready(self) -> bool:
        while not self._has_enough() and self._reader.ready():
            self._read()
        return self._has_enough()

    def take(self) -> PreparedFrame | None:
        while not self._has_enough():
            self._read()
        if not self._held:
            if self._error:
                raise self._error
            return None
        prepared = self._held.popleft()
        self._held_ticks -= prepared.advance.ticks
        if not prepared.advance.ticks:
            return prepared
        unbroken = takewhile(lambda later: not later.advance.fresh, self._held)
        future_frames = [
            (later.content, later.advance.ticks) for later in unbroken if later.content
        ]
        return replace(prepared, future_frames=future_frames)

    def at_end(self) -> bool:
        return self._ended and not self._held and not self._error

    def close(self) -> None:
        self._reader.close()
        self._held.clear()

    def _has_enough(self) -> bool:
        ahead = self._held_ticks - self._held[0].advance.ticks if self._held else 0
        return self._ended or ahead >= self._ticks

    def _read(self) -> None:
        if len(self._held) == MOST_HELD_FRAMES:
            raise ActedgeError(
                f"{self._name} has over {MOST_HELD_FRAMES} frames in the {self._ticks} ticks that "
                "the bundle looks ahead. Lower its frame rate, or run it with --past-only."
            )
        try:
            prepared = self._reader.take()
        except Exception as error:  # The frames before the fault still get their results.
            prepared, self._error = None, error
        if prepared is None:
            self._ended = True
        else:
            self._held.append(prepared)
            self._held_ticks += prepared.advance.ticks
