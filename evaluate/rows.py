"""Rows of annotation files, with errors that name the file and the line."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..runtime.errors import ActedgeError


class Row(NamedTuple):
    path: Path
    line: int
    cells: list[str]

    def error(self, problem: str) -> ActedgeError:
        return ActedgeError(f"{self.path}, line {self.line}: {problem}.")

    def expect(self, columns: str, *widths: int) -> None:
        if len(self.cells) not in widths:
            raise self.error(f"expected `{columns}`, but the values are {self.cells!s:.120}")

    def number(self, column: int, name: str) -> float:
        try:
            value = float(self.cells[column])
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{name} must be a number, not {self.cells[column]!r}")
        return value

    def integer(self, column: int, name: str, least: int) -> int:
        value = self.number(column, name)
        if not value.is_integer() or value < least:
            raise self.error(f"{name} must be a whole number from {least} up, not {value:g}")
        return int(value)

    def box_xyxy(self, column: int) -> list[float]:
        box = [self.number(at, name) for at, name in enumerate(("x1", "y1", "x2", "y2"), column)]
        if box[2] < box[0] or box[3] < box[1]:
            raise self.error(f"the box {box} ends before it starts; give x1, y1, x2, y2")
        return box


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ActedgeError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ActedgeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def spaced_rows(path: Path) -> Iterator[Row]:
    """The lines that are not blank, split at white space."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if cells := line.split():
            yield Row(path, number, cells)


def csv_rows(path: Path, delimiter: str = ",") -> Iterator[Row]:
    """The rows that are not blank, without padding or empty cells at the end."""
    text = io.StringIO(read_text(path))
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(path, reader.line_num, cells)
    except csv.Error as error:
        raise Row(path, reader.line_num, []).error(str(error)) from error
