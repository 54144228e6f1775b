"""How a round is timed."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

_SETTLING_S = 0.05


def repeat_ms(call: Callable[[], object], seconds: float) -> list[float]:
    """The time of each call, for about `seconds` and at least once."""
    times: list[float] = []
    end = perf_counter() + seconds
    while (start := perf_counter()) < end or not times:
        call()
        times.append(1000 * (perf_counter() - start))
    return times


def settle(call: Callable[[], object]) -> None:
    """Win back the caches and clocks after another's turn, and use up what was decoded ahead."""
    repeat_ms(call, _SETTLING_S)
