"""Find who is doing what, and when, in videos or keypoint files."""

from __future__ import annotations

import logging
import os
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from .display import frame_bar, stage_times
from .options import add_bundle, add_decoder, open_pipeline

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a file or a folder")
    parser.add_argument("--frames", metavar="F.jsonl", help="everyone in every frame")
    parser.add_argument("--tubes", metavar="F.json", help="each action from start to end")
    parser.add_argument("--events", metavar="F.jsonl", help="starts and ends")
    parser.add_argument("--video", metavar="F.mp4", help="the annotated video")
    add_decoder(parser)
    parser.epilog = "`-` is standard output. With no output named, tubes are listed there."


def execute(arguments: Namespace) -> None:
    from ..runtime import ActedgeError, Bundle, outputs
    from ..runtime.opening import open_sources
    from ..runtime.outputs.sink import refuse_to_overwrite

    bundle = Bundle(arguments.bundle)
    hardware = arguments.decoder == "hardware"
    sources = open_sources(bundle.manifest, *arguments.sources, hardware=hardware)
    named = (
        (outputs.FramesWriter, arguments.frames),
        (outputs.TubesWriter, arguments.tubes),
        (outputs.EventsWriter, arguments.events),
        (outputs.AnnotatedVideo, arguments.video),
    )
    places = [os.path.realpath(path) for _, path in named if path]
    if len(set(places)) < len(places):
        raise ActedgeError("Two outputs have the same file name. Give each its own.")
    read = [*(source.name for source in sources), *map(str, bundle.files)]
    refuse_to_overwrite([Path(path) for _, path in named if path], read)
    tubes = 0
    with ExitStack() as stack:
        sinks = [stack.enter_context(sink(path)) for sink, path in named if path]
        pipeline = stack.enter_context(open_pipeline(arguments, bundle))
        bar = stack.enter_context(frame_bar(sources))
        for result in pipeline.run(*sources):
            for sink in sinks:
                sink.write(result)
            for tube in () if sinks else result.tubes:
                bar.write(
                    f"{tube.source}  {tube.start_s:7.2f} to {tube.end_s:7.2f} s  "
                    f"person {tube.track}  {tube.label}  {tube.score:.2f}"
                )
            tubes += len(result.tubes)
            bar.update()
    timings = pipeline.timings
    logger.info(
        "%d frames in %.1f s: %.1f FPS, %d tubes\nms a frame: %s",
        timings.frames,
        timings.wall_s,
        timings.fps,
        tubes,
        stage_times(timings.stages_ms),
    )
