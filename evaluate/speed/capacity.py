"""Whether this machine keeps up with a number of cameras, found by giving it that many."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

from ...runtime import ActedgeError, FrameResult, Pipeline
from ...runtime.live import LiveSource

# The time in which engines warm up, and the cameras' first bursts clear.
_SETTLING_S = 1.0
_MOST_DROPPED = 0.01
_LONGEST_P95_MS = 250.0


@dataclass(frozen=True)
class Capacity:
    """`fits` if at most 1% of frames were dropped, and 95% had their result within 250 ms."""

    fits: bool
    seconds: float
    camera_fps: float
    frames: int
    dropped: int
    # From a packet's arrival to its linked result.
    latency_ms: dict[str, float]
    energy_mj_per_frame: float | None

    @classmethod
    def judged(
        cls,
        streams: int,
        seconds: float,
        frames: int,
        dropped: int,
        latency_ms: dict[str, float],
        energy_mj_per_frame: float | None,
    ) -> Capacity:
        sent = frames + dropped
        fits = dropped <= _MOST_DROPPED * sent and latency_ms["p95"] <= _LONGEST_P95_MS
        camera_fps = round(sent / streams / seconds, 1)
        return cls(fits, seconds, camera_fps, frames, dropped, latency_ms, energy_mj_per_frame)


class Watch:
    """Copies of one camera, all online and settled."""

    def __init__(self, pipeline: Pipeline, camera: LiveSource, streams: int) -> None:
        self._name = camera.name
        copies = {f"stream {number + 1}": camera for number in range(streams)}
        self._results = pipeline.run(copies)
        self._streams = streams
        self._dropped: dict[str, int] = {}
        self._before = 0
        settled_s = None
        while settled_s is None or time.monotonic() < settled_s:
            self._next()
            if settled_s is None and len(self._dropped) == streams:
                settled_s = time.monotonic() + _SETTLING_S
        self._before = self.dropped

    @property
    def dropped(self) -> int:
        return sum(self._dropped.values()) - self._before

    def frames(self, seconds: float) -> Iterator[FrameResult]:
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            yield self._next()

    def close(self) -> None:
        self._results.close()

    def _next(self) -> FrameResult:
        while not (result := next(self._results)).is_frame:
            for event in result.events:
                if event.type == "offline":
                    self.close()
                    raise ActedgeError(
                        f"{self._name} went offline ({event.reason}) with {self._streams} "
                        "connections to it, so nothing was measured."
                    )
        self._dropped[result.source] = result.dropped
        return result
