"""The pictures of the preview page, drawn only when a browser asks for them."""

from __future__ import annotations

import threading
import time
from itertools import count

from ...results import FrameResult
from ..pictures.drawing import draw_people
from ..pictures.thumbnails import shrink, to_jpeg

_WATCHED_S = 3
_PERIOD_S = 0.1
# Drawing rests this many times as long as it works: a quarter of a core, however many watch.
_REST = 3
_LONGEST_WAIT_S = 2


class Preview:
    def __init__(self) -> None:
        self._latest: dict[str, tuple[int, FrameResult]] = {}
        self._numbers = count(1)
        self._watched_until = self._next_turn = 0.0
        self._turn = threading.Lock()

    def write(self, result: FrameResult) -> None:
        if time.monotonic() > self._watched_until:
            self._latest.clear()
        elif result.is_frame and not result.is_last:
            self._latest[result.source] = next(self._numbers), result
        else:
            self._latest.pop(result.source, None)

    def pictures(self, after: int, side: int, only: str | None) -> tuple[int, dict[str, bytes]]:
        """A JPEG of each source with a frame newer than `after`, and the next call's `after`."""
        self._watched_until = time.monotonic() + _WATCHED_S + _LONGEST_WAIT_S
        if not self._turn.acquire(timeout=_LONGEST_WAIT_S):
            return after, {}
        try:
            time.sleep(max(self._next_turn - time.monotonic(), 0))
            began, began_cpu = time.monotonic(), time.thread_time()
            latest = self._latest.copy()
            jpegs = {
                source: to_jpeg(draw_people(*shrink(result, side)))
                for source, (number, result) in latest.items()
                if number > after and only in (None, source)
            }
            self._next_turn = began + max(_PERIOD_S, (1 + _REST) * (time.thread_time() - began_cpu))
            return max((number for number, _ in latest.values()), default=0), jpegs
        finally:
            self._turn.release()
