"""Measure FPS, latency and memory, and whether a number of cameras fits on this machine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from ..common.errors import ActedgeError
from .display import frame_bar, stage_times, table
from .options import add_bundle, add_decoder, add_past_only, open_pipeline, positive

if TYPE_CHECKING:
    from ..evaluate.speed.measure import Speed


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument("source", metavar="SOURCE", help="a video, or a camera's address")
    parser.add_argument(
        "--streams",
        type=positive,
        metavar="N",
        help="run N copies flat out, and then as cameras, to see whether they fit",
    )
    parser.add_argument("--seconds", type=positive, default=10, help="of watching cameras")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_decoder(parser)
    add_past_only(parser)


def execute(arguments: Namespace) -> None:
    speed = _measure(arguments)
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
        "Latency p50/p95/p99 ms": _percentiles(speed.latency_ms),
        "Peak MiB": f"{speed.peak_memory_mib:.0f}",
    }
    if speed.energy_mj_per_frame:
        row["mJ a frame"] = speed.energy_mj_per_frame
    print(table(list(row), [list(row.values())]))
    print(f"\n{speed.frames} frames. ms a frame: {stage_times(speed.stages_ms)}")
    print(f"Forms: {'; '.join(f'{stage} {form}' for stage, form in speed.forms.items())}.")
    for fallback in speed.fallbacks:
        print(fallback)
    if live := speed.capacity:
        energy = f", {live.energy_mj_per_frame} mJ a frame" if live.energy_mj_per_frame else ""
        print(
            f"\n{speed.streams} x {live.camera_fps:.0f} fps live: "
            f"{'FITS' if live.fits else 'DOES NOT FIT'}. {live.dropped} of "
            f"{live.frames + live.dropped} frames dropped in {live.seconds:g} s; capture to result "
            f"p50/p95/p99 {_percentiles(live.latency_ms)} ms{energy}."
        )


def _measure(arguments: Namespace) -> Speed:
    from ..evaluate.speed.measure import check_streams, measure_live, measure_speed
    from ..runtime import Bundle
    from ..runtime.live import LiveSource, Replay
    from ..runtime.streams.sources import open_sources
    from ..runtime.video import VideoFile

    bundle, streams = Bundle(arguments.bundle), arguments.streams or 1
    check_streams(streams)
    hardware = arguments.decoder == "hardware"
    source, *others = open_sources(bundle.manifest, arguments.source, hardware=hardware)
    if others:
        raise ActedgeError(f"{arguments.source} holds {len(others) + 1} sources. Name one.")

    def watch(camera: LiveSource) -> Speed:
        pipeline = open_pipeline(arguments, bundle, for_cameras=True)
        with pipeline, frame_bar([camera]) as bar:
            return measure_live(pipeline, camera, streams, arguments.seconds, bar.update)

    if isinstance(source, LiveSource):
        return watch(source)
    with open_pipeline(arguments, bundle) as pipeline, frame_bar([source] * streams) as bar:
        speed = measure_speed(pipeline, source, streams, bar.update)
    if not (arguments.streams and isinstance(source, VideoFile)):
        return speed
    camera = Replay(source.name, hardware=source.decoder == "nvdec")
    return replace(speed, capacity=watch(camera).capacity)


def _percentiles(latency_ms: dict[str, float]) -> str:
    return "/".join(f"{ms:.1f}" for ms in latency_ms.values())
