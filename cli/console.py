"""Standard output and the log of a live run, which nobody may be reading."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from ..runtime.outputs.status import OutputStats
from ..runtime.outputs.worker import QueueQuota, Worker

_LINES = QueueQuota("lines", 10_000)


class Console(Worker[str]):
    """Stands in for `stream`, and never waits. `on_hang_up` is called if its reader has left."""

    def __init__(
        self, name: str, stream: TextIO, on_hang_up: Callable[[], object] = lambda: None
    ) -> None:
        super().__init__(OutputStats(name, "lines"), lambda one: self._print(*one))
        self._stream, self._on_hang_up = stream, on_hang_up

    def write(self, text: str) -> None:
        self.offer(text, _LINES)

    def _print(self, text: str) -> None:
        rest = text.encode(self._stream.encoding, "backslashreplace")
        try:
            # Unbuffered: Python aborts at exit if a stuck thread holds a stream's lock.
            while rest:
                rest = rest[os.write(self._stream.fileno(), rest) :]
        except BrokenPipeError:
            self._on_hang_up()


@contextmanager
def logging_without_waiting() -> Iterator[None]:
    """What is logged to standard error in the block goes through a `Console`."""
    with ExitStack() as stack:
        for handler in logging.root.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                console = stack.enter_context(Console("log", sys.stderr))
                stack.callback(handler.setStream, handler.setStream(console))
        yield
