"""Train a recipe's networks on your own classes, and write a recipe for `export`."""

from __future__ import annotations

import logging
import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ..common.errors import ActedgeError
from ..runtime.analyses import analysers
from .display import table
from .options import add_settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", help="starter, ava, ucf24, paper, or a TOML file")
    paths: dict[str, Any] = {"action": "extend", "nargs": "+", "default": [], "metavar": "PATH"}
    parser.add_argument(
        "--data",
        required=True,
        help="a folder with a folder of clips for each class, a CSV of segments, or a data set",
        **paths,
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--validation", help="by default, a part of --data is held out", **paths)
    parser.add_argument(
        "--stage",
        action="append",
        default=[],
        choices=("detector", "pose", "skeleton", *analysers()),
        help="by default, every stage that the data can train",
    )
    parser.add_argument(
        "--from-scratch", action="store_true", help="start from random weights, not the recipe's"
    )
    parser.add_argument(
        "--int8",
        action="store_true",
        help="keep the classes, and make more of the networks fit INT8; --data is plain footage",
    )
    parser.add_argument(
        "--labeller",
        type=Path,
        metavar="BUNDLE",
        help="finds the people where the data has only labels (default: the recipe itself)",
    )
    add_settings(parser)


def execute(arguments: Namespace) -> None:
    import torch

    from ..export import load_recipe
    from ..train.int8.tuner import train_for_int8
    from ..train.trainer import train_recipe

    # Denormal gradients are very slow on a CPU. The setting is the whole process's.
    torch.set_flush_denormal(True)
    speaks = os.environ.get("RANK", "0") == "0"
    if not speaks:
        logging.getLogger("actedge").setLevel(logging.ERROR)
    settings = arguments.settings + ["train.from_scratch=true"] * arguments.from_scratch
    recipe, data, output = load_recipe(arguments.recipe, settings), arguments.data, arguments.output
    if arguments.int8 and (arguments.validation or arguments.labeller):
        raise ActedgeError("--int8 uses no labels, so leave out --validation and --labeller.")
    try:
        if arguments.int8:
            trained = train_for_int8(recipe, data, output, stages=arguments.stage)
        else:
            trained = train_recipe(
                recipe,
                data,
                output,
                validation=arguments.validation,
                stages=arguments.stage,
                labeller=arguments.labeller,
            )
    except KeyboardInterrupt:
        logging.getLogger("actedge").info("The same command resumes the run.")
        raise
    rows = [
        [
            name,
            f"{history.best_step or len(history.losses)} of {len(history.losses)}",
            ", ".join(f"{key} {value:.3f}" for key, value in history.scores.items()) or "-",
            f"{history.samples_per_s:.0f}",
            f"{history.waiting_share:.0%}",
        ]
        for name, history in trained.histories.items()
    ]
    if speaks and rows:
        print(table(["network", "step kept", "validation", "samples/s", "waiting for data"], rows))
    rows = [
        [name, label, str(own["training"]), str(own["validation"]), _score(own["score"])]
        for name, classes in trained.classes.items()
        for label, own in classes.items()
    ]
    if speaks and rows:
        print("\n" + table(["network", "class", "training", "validation", "score"], rows))
    if speaks:
        options = " --precision int8 --calib OTHER_FOOTAGE" * arguments.int8
        print(f"Next: actedge export {shlex.quote(str(trained.recipe))} -o BUNDLE{options}")


def _score(score: float | None) -> str:
    return "not validated" if score is None else f"{score:.3f}"
