"""Measuring how fast a bundle runs on this machine."""

from __future__ import annotations

import resource
import sys
from array import array
from collections.abc import Callable, Iterable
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
from .capacity import Capacity, Watch

_WARM_UP_FRAMES = 8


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
    with closing(Watch(pipeline, camera, streams)) as watch:
        speed = _measure(pipeline, watch.frames(seconds), camera.name, streams, on_frame)
    capacity = Capacity.judged(
        streams, seconds, speed.frames, watch.dropped, speed.latency_ms, speed.energy_mj_per_frame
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
