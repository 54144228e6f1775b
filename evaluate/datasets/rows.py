"""Rows of annotation files, with errors that name the file and the line."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...common.errors import ActedgeError
from ...common.files import read_text

# The commonest in a line wins, and of equals the first: where tabs or semicolons separate,
# commas may be decimal marks.
_DELIMITERS = "\t;,"
_MOST_TITLE_ROWS = 50
_SAMPLE_LENGTH = 500
_MOST_SHOWN = 20  # mistakes
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


class Row(NamedTuple):
    path: Path
    line: int
    cells: list[str]
    delimiter: str = ","

    def error(self, problem: str) -> ActedgeError:
        return ActedgeError(f"{self.path}, line {self.line}: {problem}.")

    def expect(self, columns: str, *widths: int) -> None:
        if len(self.cells) not in widths:
            raise self.error(f"expected `{columns}`, but the values are {self.cells!s:.120}")

    def number(self, column: int, name: str) -> float:
        text = self.cells[column]
        if "," in text:
            if self.delimiter != ";" and _THOUSANDS.fullmatch(text):
                raise self.error(f"{name} is {text!r}, which has two readings; leave out the comma")
            text = text.replace(",", ".")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{name} must be a number, not {self.cells[column]!r}")
        return value

    def seconds(self, column: int, name: str) -> float:
        """A time written as 62.5, 1:02.5 or 0:01:02.5."""
        if clock := _CLOCK.fullmatch(self.cells[column]):
            hours, minutes, seconds = clock.groups("0")
            return 3600 * float(hours) + 60 * float(minutes) + float(seconds.replace(",", "."))
        if ":" in self.cells[column] or (value := self.number(column, name)) < 0:
            raise self.error(
                f"{name} must be a time like 62.5 or 1:02.5, not {self.cells[column]!r}"
            )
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


def tidy_label(label: str) -> str:
    # macOS spells the accents in a folder's name as characters of their own.
    return " ".join(unicodedata.normalize("NFC", label).split())


def label_key(label: str) -> str:
    """The same for two spellings of one label."""
    return tidy_label(label).casefold()


def spelled_as(label: str, known: Iterable[str]) -> str:
    """Training joins the spellings of a label, so scoring must too."""
    return next((each for each in known if label_key(each) == label_key(label)), label)


def spaced_rows(path: Path) -> Iterator[Row]:
    """The lines that are not blank, split at white space."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if cells := line.split():
            yield Row(path, number, cells)


def csv_rows(path: Path) -> Iterator[Row]:
    """The rows of a file without a header, separated as the first is."""
    text = re.sub(r"^sep=.", "", read_text(path))  # A hint to Excel.
    return _split(path, text, _delimiter(text.lstrip().partition("\n")[0]))


def table_rows(
    path: Path,
    headings: Mapping[str, Collection[str]],
    required: Collection[str],
    mistakes: Mistakes,
) -> list[Row] | None:
    """The rows under a header, with a cell for each of `headings`, in that order.

    `headings` gives each column's other names. Other columns and any title above the header are
    passed over. Returns None if no row holds all the `required` headings.
    """
    text = read_text(path)
    columns = {name: column for column, others in headings.items() for name in (column, *others)}
    for line in islice(re.finditer(r".+", text), _MOST_TITLE_ROWS):
        above = text.count("\n", 0, line.start())
        rows = _split(path, text[line.start() :], _delimiter(line[0]), above)
        if header := next(rows, None):
            words = [" ".join(re.findall(r"[^\W_]+", cell.casefold())) for cell in header.cells]
            # A column's own name wins over its other names.
            names = [
                word if word in headings or columns.get(word) in words else columns.get(word, "")
                for word in words
            ]
            if set(required) <= set(names):
                _refuse_lookalikes(header, words, headings.keys() - names)
                return _under(header, names, list(headings), rows, mistakes)
    return None


def _refuse_lookalikes(header: Row, words: list[str], absent: Collection[str]) -> None:
    """To pass over `start_frame` as a stranger would be to read the file without its starts."""
    for cell, word in zip(header.cells, words, strict=True):
        for column in filter(word.startswith, absent):
            raise header.error(f"the column {cell!r} is not known; is it `{column}`?")


def _under(
    header: Row, names: list[str], columns: list[str], rows: Iterator[Row], mistakes: Mistakes
) -> list[Row]:
    for column in columns:
        if names.count(column) > 1:
            raise header.error(f"there must be one `{column}` column, not {names.count(column)}")
    table = []
    for row in rows:
        if len(row.cells) > len(names):
            mistakes.add(
                row.error(f"{len(row.cells)} values, but the header has {len(names)} columns")
            )
        elif row.cells != header.cells:  # Joined files repeat it.
            cells = dict(zip(names, row.cells, strict=False))
            table.append(row._replace(cells=[cells.get(column, "") for column in columns]))
    if not table and not mistakes.count:
        raise header.error("no clips follow the header")
    return table


def _delimiter(line: str) -> str:
    """Spreadsheets choose it by locale. A title and ragged rows would mislead a longer sample."""
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_DELIMITERS, key=line.count, reverse=True)
    return sniffer.sniff(line[:_SAMPLE_LENGTH] + ",", _DELIMITERS).delimiter


def _split(path: Path, text: str, delimiter: str, lines_above: int = 0) -> Iterator[Row]:
    """The rows that are not blank, without padding or empty cells at the end."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(path, lines_above + reader.line_num, cells, delimiter)
    except csv.Error as error:
        raise Row(path, lines_above + reader.line_num, []).error(str(error)) from error


class _SeveralMistakes(ActedgeError):
    def __init__(self, message: str, shown: list[str], count: int) -> None:
        super().__init__(message)
        self.shown, self.count = shown, count


class Mistakes(AbstractContextManager["Mistakes"]):
    """A block under `with mistakes:` ends at its first `ActedgeError`, which is noted."""

    def __init__(self) -> None:
        self._shown: list[str] = []
        self.count = 0

    def add(self, error: ActedgeError) -> None:
        shown, count = [str(error)], 1
        if isinstance(error, _SeveralMistakes):
            shown, count = error.shown, error.count
        self._shown += shown[: _MOST_SHOWN - len(self._shown)]
        self.count += count

    def raise_any(self) -> None:
        if self.count == 1:
            raise ActedgeError(self._shown[0])
        if self.count:
            lines = [f"{self.count} mistakes:", *self._shown]
            if self.count > len(self._shown):
                lines.append(f"and {self.count - len(self._shown)} more.")
            raise _SeveralMistakes("\n  ".join(lines), self._shown, self.count)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, ActedgeError):
            self.add(error)
        return isinstance(error, ActedgeError)
