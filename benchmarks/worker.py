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
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Timer
from typing import Any, TypeAlias

ROOT = Path(__file__).resolve().parent.parent

Figures: TypeAlias = dict[str, Any]
Rounds: TypeAlias = Iterator[Figures]


class TaskError(Exception):
    """A task's process failed. It has printed the details itself."""


class OutOfTimeError(TaskError):
    def __init__(self) -> None:
        super().__init__("out of time")


@dataclass(frozen=True)
class WorkerTask:
    python: str
    function: str  # As "module.name" within `benchmarks.tasks`.
    arguments: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def start(self, deadline_s: float | None = None) -> Iterator[Rounds]:
        """The process is killed if it lasts until `time.monotonic` reaches the deadline."""
        if _has_passed(deadline_s):
            raise OutOfTimeError
        command = [self.python, "-m", __name__, self.function, json.dumps(self.arguments)]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, cwd=ROOT
        )
        with _killed_at(deadline_s, process), process:
            yield self._rounds(process, deadline_s)
        if process.returncode:
            raise self._failure(process, deadline_s)

    def run(self, deadline_s: float | None = None) -> Figures:
        with self.start(deadline_s) as rounds:
            return next(rounds)

    def _rounds(self, process: subprocess.Popen[bytes], deadline_s: float | None) -> Rounds:
        assert process.stdin and process.stdout
        while (line := process.stdout.readline()).endswith(b"\n"):
            figures = json.loads(line)
            if "raised" in figures:
                raise TaskError(figures["raised"])
            yield figures
            with suppress(BrokenPipeError):  # It has died between rounds.
                process.stdin.write(b"\n")
        raise self._failure(process, deadline_s)

    def _failure(self, process: subprocess.Popen[bytes], deadline_s: float | None) -> TaskError:
        status = process.wait()
        if _has_passed(deadline_s):
            return OutOfTimeError()
        return TaskError(f"{self.function} ended with status {status}: {self.arguments}")


def _has_passed(deadline_s: float | None) -> bool:
    return deadline_s is not None and time.monotonic() >= deadline_s


@contextmanager
def _killed_at(deadline_s: float | None, process: subprocess.Popen[bytes]) -> Iterator[None]:
    if deadline_s is None:
        yield
        return
    import psutil  # Only `gpu_check` has deadlines, and its tests need this too.

    parent = psutil.Process(process.pid)

    def kill() -> None:
        with suppress(psutil.NoSuchProcess):
            for each in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()

    timer = Timer(deadline_s - time.monotonic(), kill)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _serve(function: str, arguments: str) -> None:
    # Native libraries print to standard output, so the answers keep a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module, name = function.rsplit(".", 1)
    try:
        task = getattr(importlib.import_module(f"{__package__}.tasks.{module}"), name)
        for figures in task(**json.loads(arguments)):
            print(json.dumps(figures), file=answers, flush=True)
            if not sys.stdin.readline():
                return
    except Exception as error:
        print(json.dumps({"raised": f"{type(error).__name__}: {error}"}), file=answers, flush=True)
        raise


if __name__ == "__main__":
    _serve(*sys.argv[1:])
