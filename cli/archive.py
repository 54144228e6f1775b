"""Process folders of videos, each to results of its own, here or over a Ray cluster."""

from __future__ import annotations

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from .display import task_bar
from .options import add_as_source, add_bundle, add_decoder, add_past_only, positive

if TYPE_CHECKING:
    from ..runtime.archive import Outcome

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument("folders", nargs="+", metavar="FOLDER", help="a folder, or one video")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT")
    parser.add_argument("--config", type=Path, metavar="F.toml", help="rules and thresholds")
    add_as_source(parser)
    parser.add_argument(
        "--ray",
        metavar="ADDRESS",
        help="a cluster's HOST:PORT, auto, or local for a private one on this machine",
    )
    parser.add_argument(
        "--workers", type=positive, help="default: one a GPU, or else one for each --threads cores"
    )
    parser.add_argument("--no-frames", action="store_true", help="write only tubes and events")
    add_decoder(parser)
    add_past_only(parser)
    parser.epilog = "Run it again to resume. The exit status is 1 if any video failed."


def execute(arguments: Namespace) -> int:
    from ..runtime.archive import process_archive

    done = 0
    with task_bar() as show:

        def progress(outcome: Outcome, total: int) -> None:
            nonlocal done
            done += 1
            show("videos", done, total)
            if outcome.error:
                logger.error("Failed: %s", outcome.error)

        summary = process_archive(
            arguments.bundle,
            *arguments.folders,
            output=arguments.output,
            config=arguments.config,
            ray=arguments.ray,
            workers=arguments.workers,
            frames=not arguments.no_frames,
            backend=arguments.backend,
            threads=arguments.threads,
            hardware_decoding=arguments.decoder == "hardware",
            past_only=arguments.past_only,
            as_source=arguments.as_source,
            progress=progress,
        )
    reused, failed = sum(outcome.reused for outcome in summary.outcomes), len(summary.failed)
    warned = sum(bool(outcome.warnings) for outcome in summary.outcomes)
    print(
        f"{done - reused - failed} processed, {reused} up to date, {failed} failed"
        + (f", {warned} with warnings in done.json" if warned else "")
        + f". Results are in {summary.folder}."
    )
    return 1 if failed else 0
