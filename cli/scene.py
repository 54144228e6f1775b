"""Write a generated clip of figures that walk, stand, sit, wave, jump and fall."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..common.errors import ActedgeError
from .options import positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("output", type=Path, metavar="F.mp4")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--people", type=int, default=3)
    parser.add_argument("--seconds", type=positive, default=12)
    parser.add_argument("--fps", type=positive, default=30)
    parser.add_argument("--size", type=positive, nargs=2, default=(640, 360), metavar=("W", "H"))


def execute(arguments: Namespace) -> None:
    from ..runtime.video import write_video
    from ..runtime.video.frame import check_size
    from ..scenes import Scene

    width, height = arguments.size
    check_size(str(arguments.output), height, width)
    try:
        scene = Scene(
            arguments.seed,
            duration_s=arguments.seconds,
            size_hw=(height, width),
            people=arguments.people,
        )
    except ValueError as error:
        raise ActedgeError(str(error)) from error
    write_video(arguments.output, map(scene.render, scene.times(arguments.fps)), arguments.fps)
