"""Measure FPS, latency and memory on this machine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

import msgspec

from .display import frame_bar, stage_times, table
from .options import add_bundle, add_decoder, open_pipeline, positive


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("--streams", type=positive, default=1, help="copies of it to run at once")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_decoder(parser)


def execute(arguments: Namespace) -> None:
    from ..evaluate.speed import measure_speed
    from ..runtime import ActedgeError, Bundle
    from ..runtime.pipeline import open_sources

    bundle = Bundle(arguments.bundle)
    hardware = arguments.decoder == "hardware"
    source, *others = open_sources(bundle.manifest, arguments.source, hardware=hardware)
    if others:
        raise ActedgeError(f"{arguments.source} holds {len(others) + 1} sources. Name one.")
    with (
        open_pipeline(arguments, bundle) as pipeline,
        frame_bar([source] * arguments.streams) as bar,
    ):
        speed = measure_speed(pipeline, source, arguments.streams, bar.update)
    if arguments.json:
        print(msgspec.json.encode(speed).decode())
        return
    row = {
        "Hardware": speed.board or speed.device,
        "Power mode": speed.power_mode or "-",
        "Versions": ", ".join(f"{name} {number}" for name, number in speed.versions.items()),
        "Recipe": speed.recipe,
        "Precision": "+".join(sorted({p.upper() for p in speed.precisions.values()})),
        "Video": f"{speed.streams} x {speed.size_hw[1]}x{speed.size_hw[0]}",
        "People": f"{speed.people_per_frame:.1f}",
        "FPS": speed.fps,
        "Latency p50/p95/p99 ms": "/".join(f"{ms:.1f}" for ms in speed.latency_ms.values()),
        "Peak MiB": f"{speed.peak_memory_mib:.0f}",
    }
    print(table(list(row), [list(row.values())]))
    print(f"\n{speed.frames} frames. ms a frame: {stage_times(speed.stages_ms)}")
