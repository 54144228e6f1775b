"""The files of a run on files. Each appears whole at the end, and any failure is raised."""

from __future__ import annotations

import logging
import os
import sys
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from ....common.files import replacing, writing
from ...results import FrameResult
from ..base import BaseOutput
from ..records import FrameLines, event_line, list_end, list_items, tube_records
from .guards import refuse_live_log, refuse_to_overwrite

logger = logging.getLogger(__name__)

_Self = TypeVar("_Self", bound="FileWriter")


class FileWriter(BaseOutput):
    """A context manager that takes results. Its file appears only if the block succeeds."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._sources: set[str] = set()
        self._partial = False

    def __enter__(self: _Self) -> _Self:
        self._session = self._open()
        with writing(self.path):
            self._session.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        with writing(self.path):
            self._session.__exit__(*error)

    def write(self, result: FrameResult) -> None:
        if not self._sources and result.unix_s is None:
            refuse_live_log(self.path)
        if result.source not in self._sources:
            self._sources.add(result.source)
            refuse_to_overwrite([self.path], [result.source])
        with writing(self.path):
            self._write(result)

    def cut_short(self) -> None:
        """The results end early, so the file gets `.partial` in its name and replaces none."""
        self._partial = True

    def _final_name(self, path: Path) -> Path:
        if not self._partial:
            return path
        marks = (f"partial-{number}" if number > 1 else "partial" for number in count(1))
        names = (path.with_name(f"{path.stem}.{mark}{path.suffix}") for mark in marks)
        free = next(name for name in names if not os.path.lexists(name))
        logger.warning("The results so far are in %s.", free)
        return free

    @abstractmethod
    def _open(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _write(self, result: FrameResult) -> None: ...


class _JsonWriter(FileWriter):
    """The path "-" is standard output."""

    @contextmanager
    def _open(self) -> Iterator[None]:
        with ExitStack() as stack:
            if os.fspath(self.path) == "-":
                sys.stdout.flush()
                self._file = sys.stdout.buffer
            else:
                scratch = stack.enter_context(replacing(self.path, self._final_name))
                self._file = stack.enter_context(scratch.open("ab"))
            yield
            self._file.flush()

    def _put(self, data: bytes, *, flush: bool) -> None:
        self._file.write(data)
        if flush:
            self._file.flush()


class FramesWriter(_JsonWriter):
    """A JSON line for every frame."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self._line = FrameLines()

    def _write(self, result: FrameResult) -> None:
        # A full disk then shows at a source's end, before any of the run's files is replaced.
        self._put(self._line(result) if result.is_frame else b"", flush=result.is_last)


class TubesWriter(_JsonWriter):
    """One JSON list, written as its tubes become final."""

    @contextmanager
    def _open(self) -> Iterator[None]:
        self._empty = True
        with super()._open():
            yield
            self._file.write(list_end(empty=self._empty))

    def _write(self, result: FrameResult) -> None:
        tubes = tube_records(result)
        self._put(list_items(tubes, first=self._empty), flush=result.is_last)
        self._empty = self._empty and not tubes


class EventsWriter(_JsonWriter):
    """A JSON line for every event, flushed at once for whoever reads the pipe."""

    def _write(self, result: FrameResult) -> None:
        self._put(b"".join(map(event_line, result.events)), flush=True)
