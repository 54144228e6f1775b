"""Measuring how fast a bundle runs on this machine."""

from __future__ import annotations

import resource
import sys
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice

import numpy as np

from ..engines import Precision
from ..runtime.errors import ActedgeError
from ..runtime.manifest import Role
from ..runtime.pipeline import Pipeline
from ..runtime.reading import AnySource
from ..runtime.scheduling import run_sources
from ..runtime.timings import Timings
from .board import board_name, power_mode

_WARM_UP_FRAMES = 8
MAX_STREAMS = 64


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
    board: str | None
    power_mode: str | None
    versions: dict[str, str]


def measure_speed(
    pipeline: Pipeline,
    source: AnySource,
    streams: int = 1,
    on_frame: Callable[[], object] = lambda: None,
) -> Speed:
    """Time `streams` copies of `source` from decoding to linked results, after a warm-up."""
    if not 1 <= streams <= MAX_STREAMS:
        raise ActedgeError(f"The number of streams must be from 1 to {MAX_STREAMS}, not {streams}.")
    sources: Sequence[AnySource] = [source] * streams
    chain = pipeline.chain
    for _ in islice(run_sources(chain, sources, streams), _WARM_UP_FRAMES * streams):
        pass
    timings = chain.timings = Timings()
    latencies, people, size_hw = array("f"), 0, (0, 0)
    for result in run_sources(chain, sources, streams):
        latencies.append(result.latency_ms)
        people += len(result.people)
        size_hw = result.size_hw
        on_frame()
    if not latencies:
        raise ActedgeError(f"{source.name} has no frames.")
    backend = pipeline.backend
    return Speed(
        backend=backend.name,
        device=backend.device,
        frames=timings.frames,
        fps=round(timings.fps, 1),
        latency_ms={f"p{p}": round(float(np.percentile(latencies, p)), 2) for p in (50, 95, 99)},
        stages_ms={stage: round(ms, 3) for stage, ms in timings.stages_ms.items()},
        peak_memory_mib=round(peak_memory_mib(), 1),
        streams=streams,
        size_hw=size_hw,
        people_per_frame=round(people / timings.frames, 2),
        calls=dict(timings.rows),
        recipe=pipeline.bundle.manifest.name,
        precisions=pipeline.precisions,
        board=board_name(),
        power_mode=power_mode(),
        versions={"actedge": version("actedge"), backend.name: backend.version},
    )


def peak_memory_mib() -> float:
    """The most host memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)
