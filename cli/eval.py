"""Measure a bundle's accuracy against a labelled data set."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from ..common.errors import ActedgeError
from .display import table
from .options import add_bundle, add_past_only, open_pipeline, positive

# Each protocol's function in `actedge.evaluate`, the options that it takes, and its annotations.
# Functions are named and not imported, so that `actedge --help` needs no OpenCV.
_TUBES, _SEGMENTS = ("split", "published_linker"), ("subset", "predictions")
_PROTOCOLS = {
    "ucf24": ("protocols:evaluate_ucf24", _TUBES, "finalAnnots.mat or the labels folder"),
    "jhmdb": ("protocols:evaluate_jhmdb", _TUBES, "the labels folder"),
    "ava": ("protocols:evaluate_ava", ("label_map", "exclusions", "every_s"), "the CSV of boxes"),
    "coco": ("protocols:evaluate_coco", (), "the keypoints JSON"),
    "skeletons": ("protocols:evaluate_skeletons", (), "a CSV of file and label"),
    "clips": (
        "analyses.clips:evaluate_clips",
        (),
        "a CSV of file and label, or UCF101's test list",
    ),
    "thumos14": (
        "analyses.segments:evaluate_thumos14",
        _SEGMENTS,
        "the JSON, or the folder of text files",
    ),
    "activitynet": ("analyses.segments:evaluate_activitynet", _SEGMENTS, "the JSON"),
    "boundaries": (
        "analyses.boundaries:evaluate_boundaries",
        ("predictions",),
        "Kinetics-GEBD's file, or a CSV of file and time",
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)
    add_past_only(parser)
    parser.add_argument("protocol", choices=_PROTOCOLS)
    parser.add_argument("data", type=Path, help="the folder of videos, images or keypoint files")
    parser.add_argument(
        "annotations", type=Path, help="; ".join(f"{k}: {v[2]}" for k, v in _PROTOCOLS.items())
    )
    parser.add_argument("--split", type=Path, help="ucf24, jhmdb: the list of test videos")
    parser.add_argument(
        "--published-linker", action="store_true", help="ucf24, jhmdb: link as YOWO's code does"
    )
    parser.add_argument("--label-map", type=Path, help="ava: the .pbtxt of evaluated classes")
    parser.add_argument("--exclusions", type=Path, help="ava: the CSV of excluded key frames")
    parser.add_argument("--every-s", type=positive, help="ava: YOWO's figures use 4")
    parser.add_argument("--subset", help="thumos14, activitynet: by default, test or validation")
    parser.add_argument(
        "--predictions", type=Path, help="thumos14, activitynet, boundaries: a JSON to write"
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, with each label"
    )


def execute(arguments: Namespace) -> None:
    from ..evaluate.average_precision import MeanAP
    from ..runtime import Bundle
    from ..runtime.outputs.files.guards import refuse_to_overwrite

    function, allowed, _ = _PROTOCOLS[arguments.protocol]
    every_option = {name for _, names, _ in _PROTOCOLS.values() for name in names}
    options = {name: value for name in every_option if (value := getattr(arguments, name))}
    if misplaced := options.keys() - allowed:
        flag = min(misplaced).replace("_", "-")
        raise ActedgeError(f"--{flag} does not apply to the {arguments.protocol} protocol.")
    if arguments.predictions:
        read = [arguments.data, *arguments.annotations.glob("*.txt")]
        refuse_to_overwrite([arguments.predictions], read)
    evaluate = resolve_name(f"actedge.evaluate.{function}")
    with open_pipeline(arguments, Bundle(arguments.bundle)) as pipeline:
        scores = evaluate(pipeline, arguments.data, arguments.annotations, **options)

    figures: dict[str, Any] = {}
    for name, value in vars(scores).items():
        by_threshold = value.items() if name in ("video_map", "map") else [(None, value)]
        for threshold, figure in by_threshold:
            key = name if threshold is None else f"{name}@{threshold:g}"
            figures[key] = figure.mean if isinstance(figure, MeanAP) else figure
            if isinstance(figure, MeanAP):
                figures[f"{key}_by_label"] = dict(figure.by_label)
    if arguments.json:
        print(msgspec.json.encode(figures, enc_hook=float).decode())
    else:
        rows = [[k, round(v, 4)] for k, v in figures.items() if not isinstance(v, dict)]
        print(table(["measure", "value"], rows))
