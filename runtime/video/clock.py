"""Turn a file's timestamps, faults and all, into times that start at 0 and only rise."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import TypeVar

T = TypeVar("T")

# Outputs give times to the microsecond, and two frames must never share one.
_LEAST_STEP_S = 1e-5


def rising_times(
    stamped: Iterable[tuple[float | None, T]], period_s: float
) -> Iterator[tuple[float, T]]:
    """Keep every stamp that rises, and mend those that are missing, repeated or out of line.

    A lone bad stamp is fitted between its neighbours, so that later frames keep their times.
    Otherwise the clock has stuck or restarted, and goes on from one `period_s` later.
    """
    last_s = -period_s
    offset_s: float | None = None
    for current, following in pairwise(chain(stamped, [None])):
        assert current is not None
        stamp, item = current
        next_stamp = None if following is None else following[0]
        time_s = last_s + period_s
        if offset_s is None:
            offset_s = None if stamp is None else time_s - stamp
        else:
            own_s = -math.inf if stamp is None else stamp + offset_s
            next_s = -math.inf if next_stamp is None else next_stamp + offset_s
            next_is_sound = next_s >= last_s + 2 * _LEAST_STEP_S
            if own_s >= last_s + _LEAST_STEP_S and not (next_is_sound and next_s < own_s):
                time_s = own_s
            elif next_is_sound:
                time_s = min(time_s, (last_s + next_s) / 2)
            elif stamp is not None:
                offset_s = time_s - stamp
        last_s = time_s
        yield time_s, item
