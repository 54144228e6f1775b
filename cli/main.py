"""Dispatching to a command, and turning a user's mistake into one message."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from ..common.errors import ActedgeError
from .parser import Parser, UsageError
from .passwords import hide_from_ps, without_passwords

_COMMANDS = (
    "train",
    "export",
    "build",
    "run",
    "verify",
    "bench",
    "archive",
    "doctor",
    "eval",
    "clips",
    "motion",
    "scene",
)


def main(argv: Sequence[str] | None = None) -> int:
    hide_from_ps()
    parser = Parser(
        prog="actedge", description="Export action models to TensorRT, check them, and run them."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    argv = sys.argv[1:] if argv is None else argv
    # Only the command that was asked for is imported, so `doctor` depends on no other's packages.
    for name in [name for name in argv[:1] if name in _COMMANDS] or _COMMANDS:
        command = import_module(f".{name}", __package__)
        options = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(options)
        options.set_defaults(execute=command.execute, argv=argv)
    try:
        arguments = parser.parse_args(argv)
    except UsageError as error:
        argparse.ArgumentParser.error(error.parser, without_passwords(str(error)))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("actedge").setLevel(logging.INFO)
    # As Ctrl-C does, so that scratch files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(arguments.execute(arguments) or 0)
    except ActedgeError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return _fail("Interrupted. Earlier outputs are as they were.", 130)
    except BrokenPipeError:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:  # Such as a full disk.
        return _fail(f"{error}.")
    except ImportError as error:
        return _fail(_what_to_install(error))


def _what_to_install(error: ImportError) -> str:
    from ..doctor.libraries import EXTRAS

    extras = [
        name for name, modules in {"cpu": ("cv2",), **EXTRAS}.items() if error.name in modules
    ]
    if not (extras and isinstance(error, ModuleNotFoundError)):
        return f"A package does not load: {error}. `actedge doctor` gives the fix."
    hint = " On a Jetson, use a venv made with --system-site-packages instead."
    return (
        f"This command needs {error.name}. In actedge's folder, run "
        f'pip install ".[{extras[0]}]".{hint if error.name == "cv2" else ""}'
    )


def _fail(message: str, status: int = 1) -> int:
    print(f"actedge: {without_passwords(message)}", file=sys.stderr)
    return status
