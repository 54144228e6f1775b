"""Holding a file's frames back, for stages that need to see what comes after them."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from itertools import takewhile

from ...common.errors import ActedgeError
from .reader import Arrival, Reader

# Frames that stand for no tick wait too, and a fast enough video has any number of them.
MOST_HELD_FRAMES = 1024


class LookAhead:
    """Gives what `reader` gives, each frame with the `ticks` ticks that follow it.

    There are fewer only where the source ends, fails or starts afresh.
    """

    def __init__(self, reader: Reader, ticks: int, name: str) -> None:
        self._reader, self._ticks, self._name = reader, ticks, name
        self._held: deque[Arrival] = deque()
        self._held_ticks = 0
        self._ended = False
        self._error: Exception | None = None

    def ready(self) -> bool:
        while not self._has_enough() and self._reader.ready():
            self._read()
        return self._has_enough()

    def take(self) -> Arrival | None:
        while not self._has_enough():
            self._read()
        if not self._held:
            if self._error:
                raise self._error
            return None
        arrival = self._held.popleft()
        self._held_ticks -= arrival.advance.ticks
        if not arrival.advance.ticks:
            return arrival
        unbroken = takewhile(lambda later: not later.advance.fresh, self._held)
        following = [(later.content, later.advance.ticks) for later in unbroken if later.content]
        return replace(arrival, following=following)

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
            arrival = self._reader.take()
        except Exception as error:  # The frames before the fault still get their results.
            arrival, self._error = None, error
        if arrival is None:
            self._ended = True
        else:
            self._held.append(arrival)
            self._held_ticks += arrival.advance.ticks
