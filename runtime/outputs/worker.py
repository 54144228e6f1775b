"""A thread and a bounded queue between inference and one output."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from .status import OutputStats

logger = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_Self = TypeVar("_Self", bound="Worker[Any]")

# At the end of a run, the time for what is queued, and then for closing the file.
DRAIN_S, CLOSE_S = 6.0, 3.0
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 5.0


class Worker(Generic[_Item]):
    """Calls `handle` with up to `batch` items at a time, in order, and `close` at the end.

    With `retry`, a batch that meets an OSError is handed over again until it succeeds. Any other
    that fails is dropped. `offer` never waits, and no error reaches its caller. If the
    worker `vouches` for the output, a batch that succeeds ends a failure.
    """

    def __init__(
        self,
        stats: OutputStats,
        handle: Callable[[list[_Item]], object],
        close: Callable[[], object] = lambda: None,
        *,
        batch: int = 1,
        retry: bool = False,
        vouches: bool = True,
    ) -> None:
        self.stats, self._handle, self._close = stats, handle, close
        self._batch, self._retry, self._vouches = batch, retry, vouches
        self._queue: deque[tuple[_Item, QueueQuota]] = deque()
        self._waiting: Counter[QueueQuota] = Counter()
        self._changed = threading.Condition()
        self._finishing = threading.Event()
        self._deadline = math.inf
        # A daemon, since a write to a dead network share or a full pipe may never return.
        self._thread = threading.Thread(target=self._run, name=stats.name, daemon=True)

    def __enter__(self: _Self) -> _Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()
        self._thread.join(self._deadline + CLOSE_S - time.monotonic())
        if self._thread.is_alive():
            logger.warning("The %s output is stuck, and was left unfinished.", self.stats.name)
        self._drop(self._take(len(self._queue)))

    def offer(self, item: _Item, quota: QueueQuota) -> None:
        with self._changed:
            if self._waiting[quota] < quota.room:
                self._waiting[quota] += 1
                self._queue.append((item, quota))
                self._changed.notify()
                return
        self.stats.drop(quota.kind)

    def limit_time(self) -> None:
        """Start the time to close, so that several outputs can spend theirs together."""
        self._deadline = min(self._deadline, time.monotonic() + DRAIN_S)

    def finish(self) -> None:
        """No more items will come."""
        self.limit_time()
        with self._changed:
            self._finishing.set()
            self._changed.notify()

    def _run(self) -> None:
        while time.monotonic() < self._deadline and self._step():
            pass
        try:
            self._close()
        except Exception as error:
            self.stats.fail(error)

    def _step(self) -> bool:
        """False once there will be nothing more to do."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._finishing.is_set())
            entries = self._take(self._batch)
        delay_s = _FIRST_RETRY_S
        while entries:
            last_try = self._finishing.is_set()
            try:
                self._handle([item for item, _ in entries])
            except Exception as error:
                self.stats.fail(error)
                passing = self._retry and isinstance(error, OSError)
                if last_try or not passing:
                    self._drop(entries)
                    return not passing
            else:
                if self._vouches:
                    self.stats.succeed()
                return True
            self._finishing.wait(delay_s)
            delay_s = min(2 * delay_s, _LONGEST_RETRY_S)
        return False

    def _take(self, most: int) -> list[tuple[_Item, QueueQuota]]:
        with self._changed:
            entries = [self._queue.popleft() for _ in range(min(most, len(self._queue)))]
            self._waiting.subtract(quota for _, quota in entries)
        return entries

    def _drop(self, entries: list[tuple[_Item, QueueQuota]]) -> None:
        for kind, count in Counter(quota.kind for _, quota in entries).items():
            self.stats.drop(kind, count)


class QueueQuota(NamedTuple):
    """A share of the queue. None can take another's room, so frames never push events out."""

    kind: str
    room: int
    source: str = ""


def picture_room(sources: int) -> int:
    """How many of each source's frames may wait. A 1080p picture holds 6 MB."""
    return max(2, 16 // max(sources, 1))
