"""Keeping one live source connected, and its newest frame ready for the networks."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable

from ...common.errors import ActedgeError
from ..streams.reader import PreparedFrame, Preprocessor
from ..video.display import Display
from ..video.frame import check_size
from .connection import Connection, explain
from .feed import LiveSettings, LiveSource
from .queues import Captured, FrameQueue, Outage

# A camera's stamps are smoother than its packets' arrivals, but they drift, stick and jump.
_LEEWAY_S = 0.5
_LEAST_STEP_S = 1e-4

_FIRST_RETRY_S = 0.25
# A connection that lasted this long was a good one, and the back-off starts again.
_SOUND_S = 5.0
# Cameras lock an account after a few wrong passwords in quick succession.
_REFUSED_RETRY_S = 60.0


class Capture:
    """Fills `queue` on a thread of its own. Frames are numbered with the dropped ones counted."""

    def __init__(self, source: LiveSource, settings: LiveSettings) -> None:
        self._source, self._settings = source, settings
        self.queue = FrameQueue(settings.queue_frames, settings.max_wait_s)
        self._clock = LiveClock(time.monotonic())
        self._next_index = 0
        self._closed = threading.Event()
        self._connection = Connection(source, settings)
        self._thread = threading.Thread(target=self._run, name="actedge-capture", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self.queue.close()
        self._connection.close()

    def join(self, deadline_s: float) -> None:
        for thread in (self._thread, self._connection.receiver):
            thread.join(max(0.0, deadline_s - time.monotonic()))

    def _run(self) -> None:
        pause_s = _FIRST_RETRY_S
        while not self._closed.is_set():
            start_s = time.monotonic()
            try:
                self._capture()
            except Exception as error:  # Whatever one camera does, the others go on.
                now_s = time.monotonic()
                self.queue.put(Outage(explain(error), self._clock.time_of(now_s), now_s))
            self._connection.close()
            if time.monotonic() - start_s > _SOUND_S:
                pause_s = _FIRST_RETRY_S
            pause_s = min(pause_s, self._settings.max_retry_s)
            if not self._closed.wait(_REFUSED_RETRY_S if self._connection.refused else pause_s):
                self._connection = Connection(self._source, self._settings)
            pause_s *= 2
        self._connection.close()

    def _capture(self) -> None:
        display = None
        for decoded in self._connection.pictures():
            picture = decoded.picture
            if display is None:
                stored = picture.width, picture.height
                display = Display(picture, self._connection.feed.pixel_aspect)
                check_size("its picture", *display.size_hw)
            elif (picture.width, picture.height) != stored:
                raise ActedgeError(f"its picture changed size to {picture.width}x{picture.height}")
            index = self._next_index + decoded.skipped
            self._next_index = index + 1
            time_s = self._clock.time_of(decoded.arrived_s, decoded.stamp_s)
            frame = display.frame(index, time_s, picture)
            self.queue.put(Captured(frame, decoded.arrived_s, decoded.decode_s))


class LiveClock:
    """Seconds since `origin_s`, which only rise, across connections too."""

    def __init__(self, origin_s: float) -> None:
        self._origin_s = origin_s
        self._time_s = -math.inf
        self._arrived_s = -math.inf
        self._stamp_s: float | None = None

    def time_of(self, arrived_s: float, stamp_s: float | None = None) -> float:
        """Without a stamp, the time is that of the arrival, and the next stamp starts afresh."""
        time_s = now_s = arrived_s - self._origin_s
        if stamp_s is not None and self._stamp_s is not None:
            step_s, waited_s = stamp_s - self._stamp_s, arrived_s - self._arrived_s
            if not 0 < step_s < waited_s + 2 * _LEEWAY_S:
                step_s = waited_s
            time_s = min(max(self._time_s + step_s, now_s - _LEEWAY_S), now_s + _LEEWAY_S)
        self._time_s = max(time_s, self._time_s + _LEAST_STEP_S)
        self._arrived_s, self._stamp_s = arrived_s, stamp_s
        return self._time_s


class LiveReader:
    """It stays one tick ahead, so that no frame is converted and resized only to be dropped."""

    def __init__(self, capture: Capture, prepare: Preprocessor, wake: Callable[[], None]) -> None:
        self._capture, self._prepare_frame, self._wake = capture, prepare, wake
        self._ready: deque[PreparedFrame | Outage] = deque()
        self._taken = threading.Semaphore(0)
        self._thread = threading.Thread(target=self._run, name="actedge-prepare", daemon=True)
        self._thread.start()

    def take(self) -> PreparedFrame | Outage | None:
        """Whatever is ready. It never waits."""
        item = self._ready.popleft() if self._ready else None
        if item and _holds_the_reader(item):
            self._taken.release()
        return item

    def close(self) -> None:
        self._capture.close()
        self._taken.release()

    def join(self, deadline_s: float) -> None:
        self._thread.join()
        self._capture.join(deadline_s)

    def _run(self) -> None:
        while queued := self._capture.queue.get():
            item = queued if isinstance(queued, Outage) else self._prepare(queued)
            if isinstance(item, Outage):
                self._prepare_frame.restart()
            self._ready.append(item)
            self._wake()
            if _holds_the_reader(item):
                self._taken.acquire()

    def _prepare(self, captured: Captured) -> PreparedFrame | Outage:
        try:
            return self._prepare_frame(captured.frame, captured.decode_s, captured.arrived_s)
        except Exception as error:  # Such as a pixel format that cannot be converted.
            return Outage(explain(error), captured.frame.time_s, captured.arrived_s)


def _holds_the_reader(item: PreparedFrame | Outage) -> bool:
    return isinstance(item, Outage) or item.needs_a_network
