"""Describe, search, compare, plot and explain videos with C3D."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .display import table
from .options import add_bundle, add_settings, positive

if TYPE_CHECKING:
    from ..runtime.analyses.clips import Describer


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(function: Callable[[Namespace], None]) -> ArgumentParser:
        options = actions.add_parser(
            function.__name__[1:], help=function.__doc__, description=function.__doc__
        )
        options.set_defaults(action=function)
        return options

    describe, search, same, plot, explain = map(
        action, (_describe, _search, _same, _plot, _explain)
    )
    for options in (describe, search, same, plot):
        add_bundle(options)
    search.add_argument("query", help="a video")
    search.add_argument("--top", type=positive, default=10, help="how many (default: 10)")
    for options in (describe, search, plot):
        kinds = "videos or folders" if options is describe else "videos, folders or indexes"
        options.add_argument("videos", nargs="+", metavar="VIDEO", help=kinds)
        options.add_argument(
            "--piece-s", type=float, metavar="S", help="take videos in pieces of so many seconds"
        )
    describe.add_argument("-o", "--output", type=Path, metavar="INDEX.npz")
    same.add_argument("videos", nargs=2, metavar="VIDEO")
    for options in (describe, search, same):
        options.add_argument("--json", action="store_true", help="print JSON")
    plot.add_argument("-o", "--output", type=Path, required=True, help="a .png, .svg or .pdf")
    plot.add_argument(
        "--colour",
        choices=("folder", "label", "video"),
        help="by default, by folder if there are several, or else by the classifier's label",
    )
    explain.add_argument("recipe", help="a recipe, since this needs the checkpoint and PyTorch")
    explain.add_argument("video")
    explain.add_argument("-o", "--output", type=Path, required=True, help="a .png")
    explain.add_argument("--layer", default="conv5b", help="from conv1 to conv5b, the default")
    explain.add_argument(
        "--channel", type=int, action="append", default=[], help="by default, the three strongest"
    )
    add_settings(explain)


def execute(arguments: Namespace) -> None:
    arguments.action(arguments)


def _describe(arguments: Namespace) -> None:
    """Classify whole videos, and store their descriptors in an index."""
    from ..runtime.analyses.clips import Index

    if arguments.output:
        Index.check_target(arguments.output)
    rows, parts = [], []
    with _open(arguments) as describer:
        for each in describer.describe_all(*arguments.videos, piece_s=arguments.piece_s):
            row = {"source": each.source, "start_s": each.start_s, "end_s": each.end_s}
            for label, score in each.best():
                row |= {"label": label, "score": score}
            rows.append(row | {"top5": dict(each.best(5))})
            parts += [Index.of(each)] if arguments.output else []
    if arguments.output:
        Index.joined(parts).save(arguments.output)
    _show(rows, arguments.json)


def _search(arguments: Namespace) -> None:
    """Find the videos, or the pieces of them, that are most like one."""
    with _open(arguments) as describer:
        query = describer.describe(arguments.query)
        index = describer.index(*arguments.videos, piece_s=arguments.piece_s)
    _show([match._asdict() for match in index.search(query, arguments.top)], arguments.json)


def _same(arguments: Namespace) -> None:
    """Say whether two videos show the same action."""
    from ..runtime.analyses.clips import similarity_vector

    with _open(arguments) as describer:
        describer.require_same()
        first, second = map(describer.describe, arguments.videos)
        probability = describer.same(first, second)
    verdict = {"same": probability > 0.5, "probability": probability}
    if arguments.json:
        vector = similarity_vector(first.features, second.features)
        print(json.dumps(verdict | {"vector": vector.tolist()}))
    else:
        print(f"{'same' if verdict['same'] else 'different'} (P(same) = {probability:.3f})")


def _plot(arguments: Namespace) -> None:
    """Draw a t-SNE map of videos, on which similar ones lie together."""
    from ..evaluate.clip_plot import check_plot, folders_of, plot_index
    from ..runtime.outputs.files.guards import refuse_to_overwrite

    check_plot(arguments.output)
    refuse_to_overwrite([arguments.output], map(Path, arguments.videos))
    with _open(arguments) as describer:
        index = describer.index(*arguments.videos, piece_s=arguments.piece_s)
    groups = {
        "folder": folders_of(index),
        "label": index.labels.tolist(),
        "video": index.sources.tolist(),
    }
    plot_index(index, arguments.output, groups.get(arguments.colour))


def _explain(arguments: Namespace) -> None:
    """Show, by deconvolution, what a layer's features respond to in a video."""
    from ..export import load_recipe
    from ..export.clip_explanation import check_picture, draw_explanations, explain_video
    from ..runtime.outputs.files.guards import refuse_to_overwrite

    check_picture(arguments.output)
    refuse_to_overwrite([arguments.output], [Path(arguments.video)])
    recipe = load_recipe(arguments.recipe, arguments.settings)
    explanations = explain_video(recipe, arguments.video, arguments.layer, arguments.channel)
    draw_explanations(explanations, arguments.output)
    columns = ("layer", "channel", "activation", "start_s")
    _show([{name: getattr(each, name) for name in columns} for each in explanations], False)


def _open(arguments: Namespace) -> Describer:
    from ..runtime.analyses.clips import Describer

    return Describer(arguments.bundle, arguments.backend, threads=arguments.threads)


def _show(rows: Sequence[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(rows))  # Unlike msgspec, this takes file names that are not UTF-8.
        return
    columns = [name for name, value in rows[0].items() if not isinstance(value, dict)]
    cells = [[row[name] for name in columns] for row in rows]
    print(table(columns, [[f"{c:.3f}" if isinstance(c, float) else c for c in r] for r in cells]))
