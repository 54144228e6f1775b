"""How fast a bundle runs on this machine, and whether it keeps up with a number of cameras."""

from __future__ import annotations

import resource
import sys
import time
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import islice
from time import perf_counter

import numpy as np

from ...engines import Precision
from ...runtime import ActedgeError, Fallback, FrameResult, Pipeline
from ...runtime.bundle.manifest import Role
from ...runtime.live import MAX_LIVE_SOURCES, LiveSource
from ...runtime.streams.reader import AnySource
from ...runtime.streams.scheduler import run_sources
from ...runtime.timings import Timings
from .board import EnergyMeter, board_name, power_mode

_WARM_UP_FRAMES = 8
# The time in which engines warm up, and the cameras' first bursts clear.
_SETTLING_S = 1.0
_MOST_DROPPED = 0.01
_LONGEST_P95_MS = 250.0


@dataclass(frozen=True)
class Speed:
    backend: str
    device: str
    frames: int
    fps: float
    latency_ms: dict[str, float]
    stages_ms: dict[str, float]
    peak_memory_mib: float
    streams: int
    size_hw: tuple[int, int]
    people_per_frame: float
    # How many clips, crops and skeleton windows the networks were given.
    calls: dict[str, int]
    recipe: str
    precisions: dict[Role, Precision]
    forms: dict[str, str]
    fallbacks: list[Fallback]
    board: str | None
    power_mode: str | None
    energy_mj_per_frame: float | None
    versions: dict[str, str]
    capacity: Capacity | None = None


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


def measure_speed(
    pipeline: Pipeline,
    source: AnySource,
    streams: int = 1,
    on_frame: Callable[[], object] = lambda: None,
) -> Speed:
    """Time `streams` copies of `source` from decoding to linked results, after a warm-up."""
    check_streams(streams)
    sources = [source] * streams
    for _ in islice(run_sources(pipeline.chain, sources, streams), _WARM_UP_FRAMES * streams):
        pass
    results = run_sources(pipeline.chain, sources, streams)
    return _measure(pipeline, results, source.name, streams, on_frame)


def measure_live(
    pipeline: Pipeline,
    camera: LiveSource,
    streams: int = 1,
    seconds: float = 10,
    on_frame: Callable[[], object] = lambda: None,
) -> Speed:
    """Take `streams` copies of `camera` at their own pace, and say in `capacity` if they fit."""
    check_streams(streams)
    copies = {f"stream {number + 1}": camera for number in range(streams)}
    dropped_by_copy: dict[str, int] = {}

    def next_frame() -> FrameResult:
        while not (result := next(results)).is_frame:
            for event in result.events:
                if event.type == "offline":
                    raise ActedgeError(
                        f"{camera.name} went offline ({event.reason}) with {streams} "
                        "connections to it, so nothing was measured."
                    )
        dropped_by_copy[result.source] = result.dropped
        return result

    def frames_for(duration_s: float) -> Iterator[FrameResult]:
        end_s = time.monotonic() + duration_s
        while time.monotonic() < end_s:
            yield next_frame()

    with closing(pipeline.run(copies)) as results:
        while len(dropped_by_copy) < streams:  # Until every copy is online.
            next_frame()
        for _ in frames_for(_SETTLING_S):
            pass
        before = sum(dropped_by_copy.values())
        speed = _measure(pipeline, frames_for(seconds), camera.name, streams, on_frame)
    dropped = sum(dropped_by_copy.values()) - before
    capacity = Capacity.judged(
        streams, seconds, speed.frames, dropped, speed.latency_ms, speed.energy_mj_per_frame
    )
    return replace(speed, capacity=capacity)


def check_streams(streams: int) -> None:
    if not 1 <= streams <= MAX_LIVE_SOURCES:
        raise ActedgeError(
            f"The number of streams must be from 1 to {MAX_LIVE_SOURCES}, not {streams}."
        )


def _measure(
    pipeline: Pipeline,
    results: Iterable[FrameResult],
    name: str,
    streams: int,
    on_frame: Callable[[], object],
) -> Speed:
    timings = pipeline.chain.timings = Timings()
    latencies, people, size_hw = array("f"), 0, (0, 0)
    with EnergyMeter() as meter:
        start = perf_counter()
        for result in results:
            latencies.append(result.latency_ms)
            people += len(result.people)
            size_hw = result.size_hw
            on_frame()
        elapsed_s = perf_counter() - start
    if not (frames := len(latencies)):
        raise ActedgeError(f"{name} has no frames.")
    backend = pipeline.backend
    return Speed(
        backend=backend.name,
        device=backend.device,
        frames=frames,
        fps=round(frames / elapsed_s, 1),
        latency_ms={f"p{p}": round(float(np.percentile(latencies, p)), 2) for p in (50, 95, 99)},
        stages_ms={stage: round(ms, 3) for stage, ms in timings.stages_ms.items()},
        peak_memory_mib=round(peak_memory_mib(), 1),
        streams=streams,
        size_hw=size_hw,
        people_per_frame=round(people / frames, 2),
        calls=dict(timings.rows),
        recipe=pipeline.bundle.manifest.name,
        precisions=pipeline.precisions,
        forms=pipeline.forms,
        fallbacks=pipeline.fallbacks,
        board=board_name(),
        power_mode=power_mode(),
        energy_mj_per_frame=meter.per_frame_mj(frames),
        versions={"actedge": version("actedge"), backend.name: backend.version},
    )


def peak_memory_mib() -> float:
    """The most host memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
