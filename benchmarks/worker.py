"""Running a task in a process of its own, one round at a time.

A task is a generator that does a round of work for each dictionary that it yields. Between rounds
its process sleeps, so contenders can take turns even when they need different interpreters.
"""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

ROOT = Path(__file__).resolve().parent.parent

Figures: TypeAlias = dict[str, Any]
Rounds: TypeAlias = Iterator[Figures]


class TaskError(Exception):
    """A task's process ended early. It has printed its own reason."""


@dataclass(frozen=True)
class Task:
    python: str
    function: str  # As "module.name" within this package.
    arguments: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def start(self) -> Iterator[Rounds]:
        command = [self.python, "-m", __name__, self.function, json.dumps(self.arguments)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, cwd=ROOT
        ) as process:
            yield self._rounds(process)

    def run(self) -> Figures:
        with self.start() as rounds:
            return next(rounds)

    def _rounds(self, process: subprocess.Popen[bytes]) -> Rounds:
        assert process.stdin and process.stdout
        while line := process.stdout.readline():
            yield json.loads(line)
            process.stdin.write(b"\n")
        raise TaskError(f"{self.function} ended with status {process.wait()}: {self.arguments}")


def _serve(function: str, arguments: str) -> None:
    # Native libraries print to standard output, so the answers keep a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module, name = function.split(".")
    task = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    for figures in task(**json.loads(arguments)):
        print(json.dumps(figures), file=answers, flush=True)
        if not sys.stdin.readline():
            return


if __name__ == "__main__":
    _serve(*sys.argv[1:])
