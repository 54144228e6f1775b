"""Work that pauses while a GPU computes, so that the host can turn to another frame."""

from __future__ import annotations

from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")

# It yields once for each network: True if it has submitted work and will wait for it when it is
# resumed, and False if it had none. So the ticks of a source, resumed in turn, reach every stage
# in their order.
Work: TypeAlias = Generator[bool, None, T]


def finish(work: Work[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as stop:
        result: T = stop.value
        return result
