"""Measure a bundle's accuracy against a labelled data set."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from .display import table
from .options import add_bundle, add_past_only, open_pipeline, positive

# For each protocol: what its annotations are, and the options that apply to it.
_PROTOCOLS = {
    "ucf24": ("finalAnnots.mat or the labels folder", ("split", "published_linker")),
    "jhmdb": ("the labels folder", ("split", "published_linker")),
    "ava": ("the CSV of boxes", ("label_map", "exclusions", "every_s")),
    "coco": ("the keypoints JSON", ()),
    "skeletons": ("a CSV of file and label", ()),
    "clips": ("a CSV of file and label, or UCF101's test list", ()),
    "thumos14": ("the JSON, or the folder of text files", ("subset", "predictions")),
    "activitynet": ("the JSON", ("subset", "predictions")),
    "boundaries": ("Kinetics-GEBD's file, or a CSV of file and time", ("predictions",)),
}
# The module of `evaluate` that has a protocol's function, where it is not `protocols`.
_MODULES = {
    "clips": "analyses.clips",
    "thumos14": "analyses.segments",
    "activitynet": "analyses.segments",
    "boundaries": "analyses.boundaries",
}


def add_arguments(parser: ArgumentParser) -> None:
    add_bundle(parser)
    add_past_only(parser)
    parser.add_argument("protocol", choices=_PROTOCOLS)
    parser.add_argument("data", type=Path, help="the folder of videos, images or keypoint files")
    parser.add_argument(
        "annotations", type=Path, help="; ".join(f"{k}: {v[0]}" for k, v in _PROTOCOLS.items())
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
    from ..runtime import ActedgeError, Bundle
    from ..runtime.outputs.files.sink import refuse_to_overwrite

    every_option = {name for _, names in _PROTOCOLS.values() for name in names}
    options = {name: value for name in every_option if (value := getattr(arguments, name))}
    if misplaced := options.keys() - _PROTOCOLS[arguments.protocol][1]:
        flag = min(misplaced).replace("_", "-")
        raise ActedgeError(f"--{flag} does not apply to the {arguments.protocol} protocol.")
    if arguments.predictions:
        read = [arguments.data, *arguments.annotations.glob("*.txt")]
        refuse_to_overwrite([arguments.predictions], read)
    module = import_module(
        f"..evaluate.{_MODULES.get(arguments.protocol, 'protocols')}", __package__
    )
    evaluate = getattr(module, f"evaluate_{arguments.protocol}")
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
