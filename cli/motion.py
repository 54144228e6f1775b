"""Draw the motion that a boundary network's MotionSqueeze sees in a video."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import add_settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", help="a TOML file with a [boundaries] table")
    parser.add_argument("video", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="F.png")
    parser.add_argument(
        "--at",
        type=float,
        action="extend",
        nargs="+",
        default=[],
        metavar="SECONDS",
        help="by default, four moments spread over the video",
    )
    add_settings(parser)


def execute(arguments: Namespace) -> None:
    from ..export import load_recipe
    from ..export.motion_picture import write_motion_picture
    from ..runtime.outputs.files.guards import refuse_to_overwrite

    refuse_to_overwrite([arguments.output], [arguments.video])
    recipe = load_recipe(arguments.recipe, arguments.settings)
    write_motion_picture(recipe, arguments.video, arguments.output, arguments.at)
