"""Find who is doing what, and when, in videos, cameras or keypoint files."""

from __future__ import annotations

import logging
import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.errors import ActedgeError
from .display import frame_bar, stage_times
from .options import add_as_source, add_bundle, add_decoder, add_past_only, open_pipeline

if TYPE_CHECKING:
    from ..runtime import Config, FrameResult
    from ..runtime.outputs.settings import OutputSettings

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="a file, a folder, rtsp://..., http://..., /dev/video0 or gst:PIPELINE",
    )
    parser.add_argument("--config", type=Path, metavar="F.toml", help="sources, rules and outputs")
    add_as_source(parser)
    parser.add_argument("--frames", metavar="F.jsonl", help="everyone in every frame")
    parser.add_argument("--tubes", metavar="F.json", help="each action from start to end")
    parser.add_argument("--events", metavar="F.jsonl", help="starts, ends and outages")
    parser.add_argument("--video", metavar="F.mp4", help="the annotated video")
    parser.add_argument("--mqtt", metavar="URL", help="publish events, as to mqtt://HOST")
    parser.add_argument("--http", metavar="[HOST:]PORT", help="serve the preview and metrics")
    parser.add_argument("--evidence", metavar="FOLDER", help="keep a short clip of each event")
    add_decoder(parser)
    add_past_only(parser)
    parser.epilog = (
        "`-` is standard output. With no output named, tubes are listed there, or events if there "
        "are cameras or rules. Sources and outputs named here take the place of the config's. "
        "Files named here take a site's rules, and leave its logs and alarms alone."
    )


def execute(arguments: Namespace) -> int:
    from ..runtime import Bundle, Config, load_config
    from ..runtime.live import LiveSource
    from ..runtime.outputs import OutputSettings, open_outputs
    from ..runtime.service import Watchdog, stopping_on_signals
    from ..runtime.streams.sources import open_sources
    from .console import Console, logging_without_waiting

    bundle = Bundle(arguments.bundle)
    config = load_config(arguments.config) if arguments.config else Config()
    given = arguments.sources or [config.addresses]
    sources = open_sources(bundle.manifest, *given, hardware=arguments.decoder == "hardware")
    if not sources:
        raise ActedgeError("There is no source. Name one, or a --config file with [sources.NAME].")
    config.identify([source.name for source in sources], arguments.as_source)  # Fail early.
    live = any(isinstance(source, LiveSource) for source in sources)
    settings = config.outputs.with_options(vars(arguments))
    if arguments.sources and not live:
        _spare_the_first_video(arguments)
        settings = _without_the_sites_outputs(settings, arguments, config)
    opening_outputs = open_outputs(
        settings,
        live=live,
        sources=[source.name for source in sources],
        inputs=[
            *bundle.files,
            *arguments.sources,
            *config.addresses.values(),
            *filter(None, [arguments.config]),
        ],
        event_delay_s=config.start_delay_s(config.apply(bundle.manifest)),
    )
    describe = _events if live or config.rules else _tubes
    watchdog, tubes, listing = Watchdog(), 0, settings == OutputSettings()
    with ExitStack() as stack:
        if live:
            stack.enter_context(logging_without_waiting())
        outputs = stack.enter_context(opening_outputs)
        pipeline = open_pipeline(arguments, bundle, config=config, for_cameras=live)
        stack.enter_context(pipeline)
        if live:  # With no bar, since a terminal that is paused would hold up inference.
            console = stack.enter_context(Console("listing", sys.stdout, on_hang_up=pipeline.stop))
        else:
            bar = stack.enter_context(frame_bar(sources))
        results = pipeline.run(*sources, as_source=arguments.as_source)
        stack.enter_context(closing(results))

        def stop() -> None:
            outputs.cut_short()
            pipeline.stop()

        signals = stack.enter_context(stopping_on_signals(stop))
        watchdog.ready()
        for result in results:
            outputs.write(result)
            for line in describe(result) if listing else ():
                if live:
                    console.write(f"{line}\n")
                else:
                    bar.write(line)
                    sys.stdout.flush()
            if not live:
                bar.update(result.is_frame)
            tubes += len(result.tubes) + len(result.segments)
            watchdog.beat()
    timings = pipeline.timings
    logger.info(
        "%d frames in %.1f s: %.1f FPS, %d %s\nms a frame: %s",
        timings.frames,
        timings.wall_s,
        timings.fps,
        tubes,
        "tubes and segments" if bundle.manifest.analyses else "tubes",
        stage_times(timings.stages_ms),
    )
    if signals and not live:  # A signal is how a live run ends, but it cuts a file short.
        logger.warning("Stopped early. Earlier results are as they were.")
        return 128 + signals[0]
    return 0


def _spare_the_first_video(arguments: Namespace) -> None:
    """In `--video *.mp4`, the first video is taken for the output, and the others for sources."""
    from ..runtime.outputs.pictures.annotated import is_annotated

    following = {after for word, after in pairwise(arguments.argv) if word == arguments.video}
    if following.isdisjoint(arguments.sources) or arguments.video in arguments.sources:
        return
    if (path := Path(arguments.video)).is_file() and path.stat().st_size and not is_annotated(path):
        raise ActedgeError(
            f"--video would replace {path}, which looks like one of your videos. Give the option "
            "a file name of its own. To replace that file, put the option after the sources."
        )


def _without_the_sites_outputs(
    settings: OutputSettings, arguments: Namespace, config: Config
) -> OutputSettings:
    """For files that borrow a config's rules. What is found in them is not happening now."""
    from msgspec.structs import asdict, replace

    from ..runtime.live import is_live_address
    from ..runtime.outputs.settings import FILE_KEYS

    kept = () if any(map(is_live_address, config.addresses.values())) else FILE_KEYS
    configured = [name for name, value in asdict(settings).items() if value]
    left_out = [name for name in configured if name not in kept and not vars(arguments).get(name)]
    if left_out:
        logger.info(
            "Files named on the command line do not use these outputs of the config: %s. "
            "To have one, give its option.",
            ", ".join(sorted(left_out, key=FILE_KEYS.__contains__)),  # Alarms first.
        )
    return replace(settings, **dict.fromkeys(left_out))


def _tubes(result: FrameResult) -> list[str]:
    return [
        f"{tube.source}  {tube.start_s:7.2f} to {tube.end_s:7.2f} s  "
        f"person {tube.track}  {tube.label}  {tube.score:.2f}"
        for tube in result.tubes
    ] + [
        f"{each.source}  {each.start_s:7.2f} to {each.end_s:7.2f} s  "
        f"{each.stage}  {each.label}  {each.score:.2f}"
        for each in result.segments
    ]


def _events(result: FrameResult) -> list[str]:
    return [
        f"{event.source}  {event.time_s:7.2f} s  {event.type:5}  "
        f"{event.stage or f'person {event.track}'}  {event.label}  {event.score:.2f}"
        + (f"  {event.zone}" if event.zone else "")
        for event in result.events
        if event.label is not None
    ]
