"""Dispatching to a command, and turning a user's mistake into one message."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence

from . import bench, build, eval, export, run, scene, verify

# What to install when a module that only some commands need is missing.
_EXTRAS = {
    **dict.fromkeys(("torch", "onnx", "onnxsim", "safetensors", "pooch", "jinja2"), "export"),
    "cv2": "cpu",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="actedge", description="Export action models to TensorRT, check them, and run them."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (export, build, run, verify, bench, eval, scene):
        name = command.__name__.rpartition(".")[2]
        options = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(options)
        options.set_defaults(execute=command.execute)
    arguments = parser.parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("actedge").setLevel(logging.INFO)
    # As Ctrl-C does, so that scratch files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _execute(arguments)
    except KeyboardInterrupt:
        return _fail("Interrupted. Earlier outputs are as they were.", 130)
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:  # Such as a full disk.
        return _fail(f"{error}.")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        hint = " On a Jetson, use a venv made with --system-site-packages instead."
        return _fail(
            f"This command needs {error.name}. In actedge's folder, run "
            f'pip install ".[{_EXTRAS[error.name]}]".{hint if error.name == "cv2" else ""}'
        )


def _execute(arguments: argparse.Namespace) -> int:
    from ..engines import EngineError
    from ..runtime import ActedgeError

    try:
        return int(arguments.execute(arguments) or 0)
    except (ActedgeError, EngineError) as error:
        return _fail(str(error))


def _fail(message: str, status: int = 1) -> int:
    print(f"actedge: {message}", file=sys.stderr)
    return status
