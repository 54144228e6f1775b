"""Live runs against RTSP servers on loopback. They need `.ci/run`'s Debian packages."""

from __future__ import annotations

import tempfile
from argparse import ArgumentParser
from pathlib import Path

from . import faults, overload, soak


def main(parser: ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path)
    parser.add_argument("trial", choices=("faults", "overload", "soak"))
    parser.add_argument("--frames", type=int, default=1_000_000, help="the length of the soak")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.trial == "soak":
            soak.run(options.bundle, Path(folder), options.frames)
        else:
            {"faults": faults, "overload": overload}[options.trial].run(
                options.bundle, Path(folder)
            )
