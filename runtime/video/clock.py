"""Turn a file's timestamps, faults and all, into times that start at 0 and only rise."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import TypeVar

T = TypeVar("T")

# Outputs give times to the microsecond, and two frames must never share one.
_LEAST_STEP_S = 1e-5


def rising_times(
    stamped: Iterable[tuple[float | None, T]], period_s: float
) -> Iterator[tuple[float, T]]:
    """Keep every stamp that rises, and mend those that are missing, repeated or go back.

    A lone bad stamp is fitted between its neighbours, so that later frames keep their times.
    Otherwise the clock has stuck or restarted, and goes on from one `period_s` later.
    """
    last_s = -period_s
    offset_s: float | None = None
    for current, following in pairwise(chain(stamped, [None])):
        assert current is not None
        stamp, item = current
        next_stamp = None if following is None else following[0]
        if offset_s is None:
            time_s = last_s + period_s
            offset_s = None if stamp is None else time_s - stamp
        elif stamp is not None and stamp + offset_s >= last_s + _LEAST_STEP_S:
            time_s = stamp + offset_s
        elif next_stamp is not None and next_stamp + offset_s >= last_s + 2 * _LEAST_STEP_S:
            time_s = min(last_s + period_s, (last_s + next_stamp + offset_s) / 2)
        else:
            time_s = last_s + period_s
            offset_s = offset_s if stamp is None else time_s - stamp
        last_s = time_s
        yield time_s, item
