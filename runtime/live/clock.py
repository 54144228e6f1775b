"""Times for live frames: the camera's own spacing, held to this machine's clock."""

from __future__ import annotations

import math

# A camera's stamps are smoother than its packets' arrivals, but they drift, stick and jump.
_LEEWAY_S = 0.5
_LEAST_STEP_S = 1e-4


class LiveClock:
    """Seconds since `origin_s`, which only rise, across connections too."""

    def __init__(self, origin_s: float) -> None:
        self._origin_s = origin_s
        self._time_s = -math.inf
        self._arrived_s = -math.inf
        self._stamp_s: float | None = None

    def time_of(self, arrived_s: float, stamp_s: float | None = None) -> float:
        """Without a stamp, the time is that of the arrival, and the next stamp starts afresh."""
        time_s = now_s = arrived_s - self._origin_s
        if stamp_s is not None and self._stamp_s is not None:
            step_s, waited_s = stamp_s - self._stamp_s, arrived_s - self._arrived_s
            if not 0 < step_s < waited_s + 2 * _LEEWAY_S:
                step_s = waited_s
            time_s = min(max(self._time_s + step_s, now_s - _LEEWAY_S), now_s + _LEEWAY_S)
        self._time_s = max(time_s, self._time_s + _LEAST_STEP_S)
        self._arrived_s, self._stamp_s = arrived_s, stamp_s
        return self._time_s
