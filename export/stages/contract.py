"""What the exporter asks of an analysis's module.

It has `Table`, the schema of its table in a recipe, and
`load(table) -> tuple[Analysis, dict[Role, Exportable]]`.
"""

from __future__ import annotations

from ...runtime.bundle.settings import Rate, Settings
from ..recipe.schema import Labels, PrecisionChoice


class AnalysisRecipe(Settings, frozen=True, kw_only=True):
    """`weights`, and keys that end in `_weights`, `_file` or `_folder`, are paths."""

    # Empty only for training from scratch.
    weights: str = ""
    licence: str | None = None
    precision: PrecisionChoice | None = None
    labels: Labels | None = None
    rate_hz: Rate = 30
