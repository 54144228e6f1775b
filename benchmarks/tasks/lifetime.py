"""How soon a run starts, and what it holds after a long time."""

from __future__ import annotations

import os
import subprocess
import sys
from itertools import islice
from pathlib import Path
from time import perf_counter

from actedge.engines import BackendName
from actedge.runtime import Pipeline

from ..worker import Rounds, TaskError
from .clips import Looped

_FIRST_RESULT = """
import sys
from actedge.runtime import Pipeline
with Pipeline(sys.argv[1], sys.argv[2]) as pipeline:
    for result in pipeline.run(sys.argv[3]):
        print("first result", flush=True)
        break
"""
_MEMORY_SAMPLES = 60


def start_up(bundle: str, backend: BackendName, clip: str) -> Rounds:
    """From starting Python to the first result. The untimed first round warms the cache."""
    command = [sys.executable, "-c", _FIRST_RESULT, bundle, backend, clip]
    while True:
        start = perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            if "first result\n" not in (process.stdout or ()):
                raise TaskError(f"{bundle} gave no result.")
            elapsed_s = perf_counter() - start
        yield {"ms": 1000 * elapsed_s}


def long_video(bundle: str, backend: BackendName, clip: str, minutes: float) -> Rounds:
    """Resident memory at even steps through one source, with its people really detected."""
    with Pipeline(bundle, backend) as pipeline:
        yield {}
        rate_hz = pipeline.bundle.manifest.rate_hz
        results = pipeline.run(Looped(clip, rate_hz))
        step = max(1, round(minutes * 60 * rate_hz / _MEMORY_SAMPLES))
        resident_mib, tubes, start = [], 0, perf_counter()
        for _ in range(_MEMORY_SAMPLES):
            tubes += sum(len(result.tubes) for result in islice(results, step))
            resident_mib.append(_resident_mib())
        frames = step * _MEMORY_SAMPLES
        yield {
            "ms": 1000 * (perf_counter() - start) / frames,
            "minutes": frames / rate_hz / 60,
            "tubes": tubes,
            "resident_mib": resident_mib,
        }


def _resident_mib() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20
