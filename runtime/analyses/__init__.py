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
    from . import boundaries, clips, segments

    return {
        "clips": clips.ClipAnalyser,
        "segments": segments.SegmentAnalyser,
        "boundaries": boundaries.BoundaryAnalyser,
    }
