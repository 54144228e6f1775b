"""python -m tests.standin --tensorrt 8.6|10.3 COMMAND..."""

import argparse
import os

from tests.standin.installation import VERSIONS, environment

parser = argparse.ArgumentParser(
    prog="python -m tests.standin", description="Run a command on the stand-in GPU."
)
parser.add_argument("--tensorrt", choices=VERSIONS, default="10.3", help="the version to act as")
parser.add_argument("program")
parser.add_argument("arguments", nargs=argparse.REMAINDER)
options = parser.parse_args()
try:
    os.execvpe(
        options.program, [options.program, *options.arguments], environment(options.tensorrt)
    )
except OSError as error:
    parser.error(f"cannot run {error.filename or options.program}: {error.strerror}")
