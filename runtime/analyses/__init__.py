"""Stages that look at the whole picture over time, beside the chain that follows people.

Each has a row here and one in export/stages/table.py. docs/extending.md shows how to add one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .contract import Analyser


def analysers() -> dict[str, Callable[..., Analyser]]:
    """By name. Each takes its `Analysis`, its models by role, and whether the source is live."""
    # They import the bundle's reader and the pipeline, which both import this package.
    from .boundaries import BoundaryAnalyser
    from .clips.analyser import ClipAnalyser
    from .segments.analyser import SegmentAnalyser

    return {"clips": ClipAnalyser, "segments": SegmentAnalyser, "boundaries": BoundaryAnalyser}
