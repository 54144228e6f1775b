"""An argument parser whose options may stand anywhere among its positional arguments."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NoReturn


class UsageError(Exception):
    def __init__(self, parser: argparse.ArgumentParser, message: str) -> None:
        super().__init__(message)
        self.parser = parser


class Parser(argparse.ArgumentParser):
    """It raises `UsageError` where argparse would exit."""

    _intermixing = False

    def error(self, message: str) -> NoReturn:
        raise UsageError(self, message)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        if self._intermixing:  # argparse's own two passes come back here.
            return super().parse_known_args(args, namespace)
        words = list(args)
        if self._subparsers:
            commands = self._get_positional_actions()[0].choices or ()
            if command := next((word for word in words if word in commands), None):
                words.insert(0, words.pop(words.index(command)))
            return super().parse_known_args(words, namespace)
        try:
            return self._intermixed(words)
        except UsageError:
            readings = []
            for shorter in self._with_a_list_cut_short(words):
                with suppress(UsageError):
                    readings.append(self._intermixed(shorter))
            if len(whole := [each for each in readings if not each[1]]) != 1:
                raise
            return whole[0]

    def _intermixed(self, words: list[str]) -> tuple[Any, list[str]]:
        if "--" in words:  # Before Python 3.13, the first pass loses it.
            return super().parse_known_args(words)
        self._intermixing = True
        try:
            return self.parse_known_intermixed_args(words)
        finally:
            self._intermixing = False

    def _with_a_list_cut_short(self, words: Sequence[str]) -> Iterator[list[str]]:
        """An option such as `--calib A B` also takes the positional arguments that follow it."""
        for place, word in enumerate(words):
            if (option := self._option_string_actions.get(word)) and option.nargs == "+":
                values = list(takewhile(lambda each: each[:1] != "-", words[place + 1 :]))
                for kept in range(max(1, len(values) - 2), len(values)):
                    joined = [f"{word}={value}" for value in values[:kept]]
                    yield [*words[:place], *joined, *words[place + 1 + kept :]]
