"""Cutting a stream of ticks into overlapping clips."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from .settings import FRAMES

_Tick = TypeVar("_Tick")


class Cutter(Generic[_Tick]):
    """A clip starts every `stride` ticks. A stream too short for one repeats its last tick."""

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._latest: deque[_Tick] = deque(maxlen=FRAMES)
        self.ticks = 0

    def add(self, tick: _Tick) -> list[list[_Tick]]:
        self._latest.append(tick)
        self.ticks += 1
        is_due = self.ticks >= FRAMES and (self.ticks - FRAMES) % self._stride == 0
        return [list(self._latest)] if is_due else []

    def finish(self) -> list[list[_Tick]]:
        if not 0 < self.ticks < FRAMES:
            return []
        return [[*self._latest, *[self._latest[-1]] * (FRAMES - self.ticks)]]


def cut_clips(ticks: Iterable[_Tick], stride: int) -> Iterator[list[_Tick]]:
    cutter: Cutter[_Tick] = Cutter(stride)
    for tick in ticks:
        yield from cutter.add(tick)
    yield from cutter.finish()
