"""The HTML page that an export leaves in its bundle. It needs no other file and runs no script."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import PIL.Image
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..calib import LayerSensitivity
from ..evaluate.worst_frames import Difference
from ..runtime.outputs import draw_people
from .summary import ExportSummary

_PICTURE_SIDE = 640
_DECADES = (-8, 0)


@dataclass(frozen=True)
class Bar:
    """One layer in the sensitivity plot. Positions are percentages of the plot."""

    layer: LayerSensitivity
    left: float
    width: float
    height: float


def write_report(summary: ExportSummary, path: Path) -> None:
    environment = Environment(
        loader=PackageLoader("actedge.export", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        summary=summary, bars=_bars, decades=_DECADES, side_by_side=_side_by_side
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def _bars(layers: Sequence[LayerSensitivity]) -> list[Bar]:
    low, high = _DECADES
    width = 100 / len(layers)
    shares = ((math.log10(max(layer.error, 1e-30)) - low) / (high - low) for layer in layers)
    return [
        Bar(layer, index * width, width * 0.8, 100 * min(max(share, 0.01), 1))
        for index, (layer, share) in enumerate(zip(layers, shares, strict=True))
    ]


def _side_by_side(difference: Difference) -> list[str]:
    """The frame with each run's people drawn on it, as data URLs. None for a keypoint file."""
    image = difference.other.image
    if image is None:
        return []
    urls = []
    for result in (difference.reference, difference.other):
        picture = PIL.Image.fromarray(draw_people(image, result.people))
        picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        buffer = io.BytesIO()
        picture.save(buffer, "JPEG", quality=85)
        urls.append("data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode())
    return urls
