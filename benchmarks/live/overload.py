"""Find how many cameras fit, and then connect twice as many."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np

from actedge.cli.display import table
from actedge.evaluate.speed.measure import measure_live, peak_memory_mib
from actedge.runtime import Pipeline
from actedge.runtime.live import MAX_LIVE_SOURCES, live_source
from tests.support.cameras import RtspCamera, write_camera_clip

_FPS = 25
_SIZE_HW = (720, 1280)
_PROBE_S = 5
_PART_S, _PARTS = 15, 3


def run(bundle: Path, folder: Path) -> None:
    clip = write_camera_clip(folder / "camera.mp4", _SIZE_HW, _FPS)
    with RtspCamera(clip) as camera, Pipeline(bundle, for_cameras=True) as pipeline:
        most = 0
        while most < MAX_LIVE_SOURCES // 2:
            capacity = measure_live(pipeline, live_source(camera.url), most + 1, _PROBE_S).capacity
            if not (capacity and capacity.fits):
                break
            most += 1
        print(f"{most} cameras of {_SIZE_HW[0]}p at {_FPS} fps fit.\n")
        rows = [row for load in (1, 2) for row in _watch(pipeline, camera.url, max(most, 1) * load)]
    header = ["Cameras", "Seconds", "Dropped", "Latency p50 / p99 ms", "Lag p50 / p99 / worst ms"]
    print(table(header, rows))
    print(f"\nPeak memory: {peak_memory_mib():.0f} MiB.")


def _watch(pipeline: Pipeline, url: str, cameras: int) -> list[list[object]]:
    """Lag is judged by the camera's frame numbers, so it would show a backlog in a socket too."""
    seen = []  # Of each frame: its camera and number, when its result came, and its latency.
    start_s = time.monotonic()
    for result in pipeline.run({str(number): url for number in range(cameras)}):
        elapsed_s = time.monotonic() - start_s
        if result.is_frame:
            seen.append((int(result.source), result.frame, elapsed_s, result.latency_ms))
        if elapsed_s > _PART_S * _PARTS:
            pipeline.stop()
    source, frame, at_s, latency_ms = np.array(seen).T
    lag_ms = 1000 * (at_s - frame / _FPS)
    for number in range(cameras):  # The soonest that any frame arrived says when the camera began.
        lag_ms[source == number] -= (lag_ms - latency_ms)[source == number].min()
    rows: list[list[object]] = []
    for begin_s in range(0, _PART_S * _PARTS, _PART_S):
        part = (at_s >= begin_s) & (at_s < begin_s + _PART_S)
        sent = sum(np.ptp(frame[part & (source == n)]) + 1 for n in range(cameras))
        rows.append(
            [
                cameras,
                f"{begin_s} to {begin_s + _PART_S}",
                f"{1 - part.sum() / sent:.0%}",
                " / ".join(f"{ms:.0f}" for ms in np.percentile(latency_ms[part], (50, 99))),
                " / ".join(f"{ms:.0f}" for ms in np.percentile(lag_ms[part], (50, 99, 100))),
            ]
        )
    return rows
