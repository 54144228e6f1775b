"""Turn a recipe's checkpoints into a bundle of checked ONNX graphs."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .display import AGREEMENT_COLUMNS, agreement_cells, share, table, task_bar
from .options import add_settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", help="a built-in recipe, such as starter or ava, or a TOML file")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="BUNDLE",
        help="by default build/NAME, after the recipe or, for a recipe.toml, its folder",
    )
    parser.add_argument(
        "--precision",
        choices=("fp32", "fp16", "int8", "auto"),
        help="by default the recipe's, or auto: FP16, and with --calib also INT8, within budget",
    )
    parser.add_argument(
        "--calib",
        action="extend",
        nargs="+",
        default=[],
        metavar="VIDEO_OR_FOLDER",
        help="footage like that which the bundle will see",
    )
    parser.add_argument(
        "--no-rewrite", action="store_true", help="the plain export, for comparing speed"
    )
    add_settings(parser)


def execute(arguments: Namespace) -> None:
    from ..export import export_bundle, load_recipe
    from ..export.bundle.writer import REPORT_NAME

    with task_bar() as progress:
        summary = export_bundle(
            load_recipe(arguments.recipe, arguments.settings),
            arguments.output or default_output(Path(arguments.recipe)),
            precision=arguments.precision,
            calibration=arguments.calib,
            rewrite=not arguments.no_rewrite,
            progress=progress,
        )
    rows = [
        [
            f"{stage.role} ({stage.architecture})",
            stage.precision.upper(),
            f"{stage.int8_share:.0%}",
            f"{stage.raw_error:.1e}",
            *agreement_cells(stage.agreement),
        ]
        for stage in summary.stages
    ]
    if summary.chain.agreement:
        rows.append(["whole chain", "", "", "", *agreement_cells(summary.chain.agreement)])
    print(table(["against FP32", "precision", "in INT8", "raw error", *AGREEMENT_COLUMNS], rows))
    if (chain := summary.chain.agreement) and chain.segments_unchanged.count:
        print(f"Segments unchanged: {share(chain.segments_unchanged)}.")
    print(f"Wrote {summary.bundle}. Its report is {summary.bundle / REPORT_NAME}.")
    if summary.footage:
        print(f"{summary.footage_report} also shows your footage, of which the bundle holds none.")


def default_output(recipe: Path) -> Path:
    """`actedge train` calls every recipe recipe.toml, so there the folder tells them apart."""
    folder = recipe.parent.resolve()
    output = Path("build", folder.name if recipe.stem == "recipe" else recipe.stem)
    return output.with_name(f"{output.name}-bundle") if output.resolve() == folder else output
