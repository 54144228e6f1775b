"""Arguments that several commands share."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..runtime import Bundle, Pipeline


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_bundle(parser: ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, help="a folder written by `actedge export`")
    parser.add_argument(
        "--backend",
        choices=("auto", "tensorrt", "onnxruntime"),
        default="auto",
        help="auto takes TensorRT where there is an NVIDIA GPU",
    )
    parser.add_argument(
        "--threads",
        type=positive,
        help="for ONNX Runtime (default: all cores, or half with cameras)",
    )


def add_decoder(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--decoder",
        choices=("software", "hardware"),
        default="software",
        help="hardware is NVDEC, or a Jetson's GStreamer decoder",
    )


def add_past_only(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--past-only",
        action="store_true",
        help="keep a feature bank from looking ahead in files, as with cameras",
    )


def add_as_source(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--as",
        dest="as_source",
        metavar="NAME",
        help="give the footage the zones and rules of this source of the config",
    )


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="KEY=VALUE",
        help="change a key of the recipe, such as detector.threshold=0.5",
    )


def open_pipeline(arguments: Namespace, bundle: Bundle, **options: Any) -> Pipeline:
    """As the command's arguments say, and with `Pipeline`'s other `options`."""
    from ..runtime import Pipeline

    past_only, threads = getattr(arguments, "past_only", False), arguments.threads
    return Pipeline(bundle, arguments.backend, threads=threads, past_only=past_only, **options)
