"""How calls are timed: by the clock, or by CPU time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter, process_time

_SETTLING_S = 0.05
_CPU_ROUNDS = 5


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


def cpu_ms(call: Callable[[], object]) -> float:
    start = process_time()
    call()
    return 1000 * (process_time() - start)


def median_cpu_ms(calls: Sequence[Callable[[], object]]) -> list[float]:
    """The calls take turns, and the first round only warms up."""
    _, *rounds = ([cpu_ms(call) for call in calls] for _ in range(1 + _CPU_ROUNDS))
    return [median(each) for each in zip(*rounds, strict=True)]
