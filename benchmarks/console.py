"""The arguments and the tables that the benchmarks share."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Collection, Sequence
from typing import TypeAlias

from actedge.cli.display import table

TableRow: TypeAlias = dict[str, str]


def add_selection(parser: ArgumentParser, name: str, known: Collection[str]) -> None:
    """Any number of the known words. Before Python 3.12, `choices` refuses that none is given."""

    def check(word: str) -> str:
        if word not in known:
            raise ArgumentTypeError(f"there is no {word}; choose from {', '.join(known)}")
        return word

    words = f"{', '.join(known)}; by default, all"
    parser.add_argument(name, nargs="*", type=check, default=list(known), help=words)


def markdown(rows: Sequence[TableRow]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return table(columns, [[row.get(column, "") for column in columns] for row in rows])
