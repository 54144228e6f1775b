"""What an export did, and the HTML page that shows it. The page runs no script."""

from __future__ import annotations

import base64
import io
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import PIL.Image
from jinja2 import Environment, PackageLoader, StrictUndefined

from ...calib.repair.sensitivity import LayerSensitivity
from ...common.files import replacing
from ...engines import Precision
from ...evaluate.parity.agreement import Agreement, Difference
from ...runtime.bundle.manifest import Manifest, Role
from ...runtime.outputs import draw_people
from ..precision.planning import ChainPlan


@dataclass(frozen=True)
class StageSummary:
    role: Role
    architecture: str
    # The lowest that the bundle offers for this stage, which the other figures describe.
    precision: Precision
    int8_share: float
    fp32_nodes: dict[str, int]  # How many are held in FP32, by reason.
    size_mib: float
    multiply_adds: int
    samples_are_generated: bool
    raw_error: float
    agreement: Agreement
    cpu_ms: float
    sensitivity: tuple[LayerSensitivity, ...]


@dataclass(frozen=True)
class ExportSummary:
    bundle: Path
    manifest: Manifest
    footage: list[str]
    device: str
    stages: list[StageSummary]
    chain: ChainPlan
    # Beside the bundle, since it names the footage and shows frames of it.
    footage_report: Path | None


_PICTURE_SIDE = 640
_DECADES = (-8, 0)
# It tells a report from a user's own page of the same name.
_OPENING = '<!doctype html>\n<html lang="en">\n<meta name="generator" content="actedge export">\n'


def report_beside(bundle: Path, has_footage: bool) -> Path | None:
    """The first name that is free or an earlier report's, which would be out of date if it stayed.

    Without footage, the bundle's own report says it all, so no new file is made.
    """
    bundle = bundle.resolve()
    for number in count(1):
        path = bundle.with_name(f"{bundle.name}-report{f'-{number}' if number > 1 else ''}.html")
        if not os.path.lexists(path):
            break
        with suppress(OSError):
            if path.is_file() and path.read_bytes().startswith(_OPENING.encode()):
                return path
    return path if has_footage else None


def write_report(summary: ExportSummary, path: Path, *, shows_footage: bool) -> None:
    environment = Environment(
        loader=PackageLoader("actedge.export.bundle", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        summary=summary,
        shows_footage=shows_footage,
        bar_height=_bar_height,
        decades=_DECADES,
        side_by_side=_side_by_side,
    )
    with replacing(path) as scratch:
        scratch.touch(0o600 if shows_footage else 0o666)
        scratch.write_bytes((_OPENING + page).encode(errors="backslashreplace"))


def _bar_height(error: float) -> float:
    """In percent of the sensitivity plot."""
    low, high = _DECADES
    share = (math.log10(max(error, 1e-30)) - low) / (high - low)
    return 100 * min(max(share, 0.01), 1)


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
