"""Getting a live source's next frame ready for the networks."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

from ..streams.reader import PreparedFrame, Preprocessor
from .capture import Capture
from .connection import explain
from .queues import Captured, Outage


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
