"""The tracks in CVAT's XML for video, with a shape on every frame where one is in view."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from ...common.errors import ActedgeError
from ...evaluate.datasets.rows import Mistakes, Row
from ...runtime.results import Floats

_LINE = "source line"  # No attribute in a file can have a space in its name.
_CORNERS = ("xtl", "ytl", "xbr", "ybr")


@dataclass(frozen=True)
class Shape:
    frame: int
    # A box as [2, 2] corners, or a skeleton as [joints, 3] with a score of 0 for those outside.
    points: Floats
    outside: bool
    attributes: dict[str, str]

    @property
    def is_box(self) -> bool:
        return bool(self.points.shape[1] == 2)


def read_xml(path: Path) -> Element:
    """Each element remembers its line, for `row_of`."""
    parser, builder = expat.ParserCreate(), TreeBuilder()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, {**attributes, _LINE: str(parser.CurrentLineNumber)})

    def refuse_entities(*_: object) -> None:
        raise Row(path, parser.CurrentLineNumber, []).error("CVAT's files have no DOCTYPE")

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, refuse_entities
    try:
        with path.open("rb") as file:
            parser.ParseFile(file)
    except expat.ExpatError as error:
        raise ActedgeError(f"{path} is not sound XML: {error}.") from error
    return builder.close()


def row_of(path: Path, element: Element, *attributes: str) -> Row:
    return Row(path, int(element.attrib[_LINE]), [element.get(name, "") for name in attributes])


def read_shapes(
    path: Path, track: Element, joints: Sequence[str], mistakes: Mistakes
) -> list[Shape]:
    """The boxes or skeletons that a track lists, in order. An attribute holds until it changes."""
    shapes: list[Shape] = []
    attributes = _attributes(track)
    for element in (each for each in track if each.tag in ("box", "skeleton")):
        with mistakes:
            row = row_of(path, element, "frame")
            frame = row.integer(0, "the frame", least=0)
            if shapes and (
                frame <= shapes[-1].frame or shapes[-1].is_box != (element.tag == "box")
            ):
                raise row.error("a track needs shapes of one kind, on rising frames")
            attributes = attributes | _attributes(element)
            outside = element.get("outside") == "1"
            if element.tag == "box":
                points = _box(path, element)
            else:
                points = _skeleton(path, element, joints)
                outside = outside or not points[:, 2].any()
            shapes.append(Shape(frame, points, outside, attributes))
    return shapes


def last_shapes_stay(tracks: Sequence[Sequence[Shape]], step: int) -> list[bool]:
    """Whether each track goes on after its last shape, as one drawn by a few keys does in CVAT.

    One that lists frame after frame, as JAAD's do, ends where the list does. A track of a single
    shape is read like the file's others.
    """
    gaps = [[b.frame - a.frame for a, b in pairwise(own) if not a.outside] for own in tracks]
    usual = [gap for own in gaps for gap in own]
    return [not usual or median(own or usual) > step for own in gaps]


def in_view(shapes: Sequence[Shape], frames: range, last_stays: bool) -> Iterator[Shape]:
    """As in CVAT, a shape moves evenly to the next."""
    for shape, following in zip(shapes, [*shapes[1:], None], strict=False):
        if shape.outside:
            continue
        yield shape
        if not (following or last_stays):
            return
        stop = min(following.frame, frames.stop) if following else frames.stop
        for frame in range(shape.frame + frames.step, stop, frames.step):
            points = shape.points.copy()
            if following:
                share = (frame - shape.frame) / (following.frame - shape.frame)
                points[:, :2] += share * (following.points - shape.points)[:, :2]
            yield replace(shape, frame=frame, points=points)


def _attributes(element: Element) -> dict[str, str]:
    return {
        each.get("name", ""): (each.text or "").strip() for each in element.iterfind("attribute")
    }


def _box(path: Path, element: Element) -> Floats:
    row = row_of(path, element, *_CORNERS, "rotation")
    corners = np.array(row.box_xyxy(0), np.float32).reshape(2, 2)
    if row.cells[4]:
        angle = math.radians(row.number(4, "the rotation"))
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        half = np.array([[cos, sin], [sin, cos]]) @ (corners[1] - corners[0]) / 2
        corners = (corners.mean(axis=0) + np.array([-half, half])).astype(np.float32)
    return corners


def _skeleton(path: Path, element: Element, joints: Sequence[str]) -> Floats:
    points = np.zeros((len(joints), 3), np.float32)
    for point in element.iterfind("points"):
        row = row_of(path, point, "label")
        if row.cells[0] not in joints:
            raise row.error(f"the task's skeleton has no point {row.cells[0]!r}")
        place = row._replace(cells=point.get("points", "").split(","))
        place.expect("x,y", 2)
        x, y = place.number(0, "x"), place.number(1, "y")
        points[joints.index(row.cells[0])] = x, y, point.get("outside") != "1"
    return points
