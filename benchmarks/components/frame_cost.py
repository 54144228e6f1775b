"""What one frame costs on the GPU path, from the stand-in device's counters.

    python -m tests.standin python -m benchmarks frame-cost build/test-bundles/starter

The clip is a generated scene at 1080p with three people. It is decoded beforehand, so that another
frame is always ready, and every frame is a tick. Host time is the CPU time of the thread that runs
the chain, less what it spends inside the stand-in. It is the median of several passes.
"""

from __future__ import annotations

import math
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median
from types import FrameType
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx

from actedge.runtime import Bundle, Pipeline
from actedge.runtime.video import Frame, VideoFile, write_video
from actedge.runtime.video.display import Display
from actedge.scenes import Scene
from tests.standin import control

_SEED = 300_000  # Apart from the scenes that train and calibrate.
_FRAME_HW = 1080, 1920
# Ticks at either end that are not counted: a clip's history fills, and the last batches drain.
_MARGIN = 10
_MOVES_DATA = {"Constant", "Gather", "Reshape", "Slice", "Split", "Transpose", "Unsqueeze"}


@dataclass(frozen=True)
class FrameCost:
    """For each frame, but `rebinds`."""

    conversions: float
    preparing_ms: float
    uploaded_mb: float
    device_copies: float
    copied_mb: float
    idle_waits: float
    host_ms: float
    python_calls: float
    people: float
    rebinds: int


def measure(bundle: Path, ticks: int = 100, passes: int = 7, calls: int = 225) -> FrameCost:
    with tempfile.TemporaryDirectory() as folder, Pipeline(bundle, "tensorrt") as pipeline:
        clip, rate_hz = Path(folder, "scene.mp4"), pipeline.bundle.manifest.rate_hz
        seconds = (ticks + 2 * _MARGIN) / rate_hz
        scene = Scene(_SEED, duration_s=seconds, size_hw=_FRAME_HW, people=3)
        write_video(clip, map(scene.render, scene.times(rate_hz)), rate_hz)
        rebinds = _rebinds(pipeline, calls)
        host_ms = []
        for _ in range(passes):
            results = _started(pipeline, clip)
            before, start_s = control.counters(), time.thread_time()
            people = sum(len(result.people) for result in islice(results, ticks))
            spent_s, counted = time.thread_time() - start_s, control.counters() - before
            host_ms.append(1000 * (spent_s - counted.own_cpu_s) / ticks)
        stages_ms = pipeline.timings.stages_ms
        with patch.object(Display, "show", autospec=True, side_effect=Display.show) as show:
            python_calls = _python_calls(islice(_started(pipeline, clip), ticks))
    return FrameCost(
        show.call_count / ticks,
        stages_ms["decode"] + stages_ms["resize"],
        counted.uploaded_bytes / ticks / 1e6,
        counted.device_copies / ticks,
        counted.device_copied_bytes / ticks / 1e6,
        counted.idle_waits / ticks,
        median(host_ms),
        python_calls / ticks,
        people / ticks,
        rebinds,
    )


def resizing_cost(folder: Path) -> tuple[float, float]:
    """GFLOP, with a cast or a sum of integers as one, and the largest tensor over a frame's RGB."""
    bundle = Bundle(folder)
    (stored,) = (graph for name, graph in bundle.manifest.imaging.items() if "resize" in name)
    graph = onnx.shape_inference.infer_shapes(onnx.load(bundle.graph(stored).path)).graph
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.value_info, *graph.output)
    }
    operations = sum(
        math.prod(shapes[node.output[0]])
        * (2 * shapes[node.input[0]][-1] if node.op_type == "MatMul" else 1)
        for node in graph.node
        if node.op_type not in _MOVES_DATA
    )
    return operations / 1e9, max(map(math.prod, shapes.values())) / (3 * math.prod(_FRAME_HW))


@dataclass(frozen=True)
class _Decoded:
    frames: list[Frame]
    name: str = "scene"
    frame_count: None = None

    def __iter__(self) -> Iterator[Frame]:
        return iter(self.frames)


def _started(pipeline: Pipeline, clip: Path) -> Iterator[Any]:
    results = pipeline.run(_Decoded(list(VideoFile(clip))))
    for _ in islice(results, _MARGIN):
        pass
    return results


def _python_calls(results: Iterator[object]) -> int:
    """Calls of Python functions on this thread, outside the stand-in."""
    calls = depth = 0

    def count(frame: FrameType, event: str, _: object) -> None:
        nonlocal calls, depth
        if event == "call" and (depth or "standin" in frame.f_code.co_filename):
            depth += 1
        elif event == "call":
            calls += 1
        elif event == "return" and depth:
            depth -= 1

    sys.setprofile(count)
    try:
        for _ in results:
            pass
    finally:
        sys.setprofile(None)
    return calls


def _rebinds(pipeline: Pipeline, calls: int) -> int:
    """With three sizes of frame and 1 to 20 people."""
    random = np.random.default_rng(0)
    images = [np.zeros((height, height * 16 // 9, 3), np.uint8) for height in (360, 720, 1080)]
    before = control.counters()
    for call in range(calls):
        image = images[call % len(images)]
        pipeline.chain.image_ops.prepare(image).resized()
        pipeline.estimate_pose(image, [[10, 10, 90, 200]] * int(random.integers(1, 21)))
    return int((control.counters() - before).rebinds)


def main(parser: ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path)
    bundle = parser.parse_args().bundle
    cost, (gflop, share) = measure(bundle), resizing_cost(bundle)
    rows = {
        "Conversions to RGB on the host": f"{cost.conversions:.0f}",
        "Preparing it, on the decoding thread": f"{cost.preparing_ms:.2f} ms",
        "Uploaded": f"{cost.uploaded_mb:.2f} MB",
        "Copied on the device": f"{cost.device_copies:.0f} copies, {cost.copied_mb:.2f} MB",
        "Resizing": f"{gflop:.2f} GFLOP; at most {share:.0%} of the frame in floats",
        "Waits with nothing queued behind them": f"{cost.idle_waits:.2f}",
        "Host time, decoding aside": f"{cost.host_ms:.2f} ms, {cost.python_calls:.0f} Python calls",
        "Rebinds in 225 calls": str(cost.rebinds),
    }
    print(f"| One frame of 1080p, {cost.people:.1f} people | Stand-in for {control.version()} |")
    print("|---|---|", *(f"| {name} | {figure} |" for name, figure in rows.items()), sep="\n")
