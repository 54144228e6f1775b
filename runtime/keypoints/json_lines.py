"""Read the JSON Lines that `--frames` writes, a line at a time."""

from __future__ import annotations

import codecs
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from ...common.errors import ActedgeError
from ..video.frame import MAX_SIDE
from .frame import KeypointFrame, boxes_around, check_crowd

log = logging.getLogger(__name__)

T = TypeVar("T")
_Side = Annotated[int, msgspec.Meta(gt=0, le=MAX_SIDE)]
_Value = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]


class _Person(msgspec.Struct):
    track: Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
    keypoints: list[tuple[_Value, _Value, _Value]]
    box_xyxy: tuple[_Value, _Value, _Value, _Value] | None = None
    score: _Value = 1.0


class _Head(msgspec.Struct, kw_only=True):
    source: str = ""
    time_s: Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
    width: _Side
    height: _Side
    people: list[msgspec.Raw]
    # Only a live run writes `unix_s`. It appends, and counts time and frames from its own start.
    unix_s: object = None
    frame: object = None


class _Line(_Head, kw_only=True):
    people: list[_Person]  # type: ignore[assignment]


# Not strict, since other programs write 1280.0 for 1280.
_HEAD = msgspec.json.Decoder(_Head, strict=False)
_LINE = msgspec.json.Decoder(_Line, strict=False)


@dataclass
class LineReader:
    """The lines of one source, which may lie between those of others, up to the next restart."""

    path: Path
    source: str
    first_offset: int
    first_line: int
    torn: set[int]  # The numbers of the file's lines that were cut short.
    run: int = 1
    frame_count: int = 0
    joint_count: int = 0
    last_s: float = -math.inf
    last_frame: object = None

    def __iter__(self) -> Iterator[KeypointFrame]:
        index = 0
        for number, _, text in _lines(self.path, self.first_offset, self.first_line):
            if number in self.torn:
                continue
            if _decode(_HEAD, text, self.path, number).source == self.source:
                yield self._frame(index, _decode(_LINE, text, self.path, number), number)
                index += 1
                if index == self.frame_count:
                    return

    def ends_before(self, head: _Head) -> bool:
        """Whether `head` is from a later live run, whose times and tracks have started again."""
        frame, last = head.frame, self.last_frame
        recounted = isinstance(frame, int) and isinstance(last, int) and frame <= last
        return head.unix_s is not None and (head.time_s <= self.last_s or recounted)

    def _frame(self, index: int, line: _Line, number: int) -> KeypointFrame:
        tracks = [person.track for person in line.people]
        if len(set(tracks)) < len(tracks):
            raise ActedgeError(f"{self.path}, line {number}: two people have the same track.")
        keypoints = np.zeros((len(tracks), self.joint_count, 3), np.float32)
        boxes = np.empty((len(tracks), 4), np.float32)
        for row, person in enumerate(line.people):
            if len(person.keypoints) not in (0, self.joint_count):
                raise ActedgeError(
                    f"{self.path}, line {number}: track {person.track} has "
                    f"{len(person.keypoints)} keypoints, but others have {self.joint_count}."
                )
            keypoints[row] = person.keypoints or 0
            boxes[row] = person.box_xyxy or boxes_around(keypoints[row])
        scores = np.array([person.score for person in line.people], np.float32)
        size_hw = (line.height, line.width)
        return KeypointFrame(
            index, line.time_s, size_hw, np.array(tracks, np.int64), boxes, scores, keypoints
        )


def scan_lines(path: Path) -> list[LineReader]:
    """One quick pass that finds each source's lines, and checks their syntax and times."""
    readers: list[LineReader] = []
    latest: dict[str, LineReader] = {}
    torn: set[int] = set()
    first_error = None
    joint_count, anybody = 0, False
    for number, offset, text in _lines(path):
        try:
            head = _decode(_HEAD, text, path, number)
        except ActedgeError as error:
            if not _is_torn(text):
                raise error if readers else first_error or error from None
            first_error = first_error or error
            torn.add(number)
            continue
        check_crowd(f"{path}, line {number}", len(head.people))
        reader = latest.get(head.source)
        if reader is None or reader.ends_before(head):
            run = reader.run + 1 if reader else 1
            reader = latest[head.source] = LineReader(path, head.source, offset, number, torn, run)
            readers.append(reader)
        if head.time_s <= reader.last_s:
            raise ActedgeError(
                f"{path}, line {number}: time_s goes from {reader.last_s} to {head.time_s}. "
                "It must rise within a source."
            )
        reader.last_s, reader.last_frame = head.time_s, head.frame
        reader.frame_count += 1
        if not joint_count and (people := _decode(_LINE, text, path, number).people):
            joint_count, anybody = max(len(person.keypoints) for person in people), True
    if not readers:
        raise first_error or ActedgeError(f"{path} has no frames.")
    if torn:
        more = f" and {len(torn) - 1} more" if len(torn) > 1 else ""
        log.warning("%s is cut short in line %d%s. The rest was used.", path, min(torn), more)
    if anybody and not joint_count:
        raise ActedgeError(
            f"{path} has no keypoints. Write it with a bundle that has a pose stage."
        )
    for reader in readers:
        reader.joint_count = joint_count
    return readers


def _is_torn(text: bytes) -> bool:
    """Whether a line is the start of a frame, or holds the zeros that a power failure leaves."""
    if b"\0" in text:
        return True
    try:
        # A number that ends in its sign, point or exponent would count as malformed.
        msgspec.json.decode(text.rstrip().rstrip(b"+-.eE"), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        return "truncated" in str(error) and text.lstrip().startswith(b"{")
    return False


def _lines(path: Path, offset: int = 0, first_line: int = 1) -> Iterator[tuple[int, int, bytes]]:
    with path.open("rb") as file:
        file.seek(offset)
        for number, raw in enumerate(file, first_line):
            if (text := raw.removeprefix(codecs.BOM_UTF8)).strip():
                yield number, offset, text
            offset += len(raw)


def _decode(decoder: msgspec.json.Decoder[T], text: bytes, path: Path, number: int) -> T:
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ActedgeError(
            f"{path}, line {number}: {error}. Each line must be one frame, in UTF-8 JSON, "
            "as --frames writes it."
        ) from error
