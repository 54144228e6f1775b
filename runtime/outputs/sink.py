"""What every output has in common."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate, count
from pathlib import Path
from types import TracebackType
from typing import TypeVar

from ..errors import ActedgeError
from ..results import FrameResult

logger = logging.getLogger(__name__)

_Self = TypeVar("_Self", bound="Sink")


class Sink(ABC):
    """A context manager that takes results. Its file appears only if the block succeeds."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._sources: set[str] = set()
        self._partial = False

    def __enter__(self: _Self) -> _Self:
        self._session = self._open()
        with self._explaining_failure():
            self._session.__enter__()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._explaining_failure():
            self._session.__exit__(kind, error, traceback)

    def write(self, result: FrameResult) -> None:
        if result.source not in self._sources:
            self._sources.add(result.source)
            refuse_to_overwrite([self.path], [result.source])
        with self._explaining_failure():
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

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise  # The reader, such as `head`, has all that it wants.
        except OSError as error:
            raise ActedgeError(f"Cannot write {self.path}: {error.strerror}.") from error


def refuse_to_overwrite(outputs: Iterable[Path], sources: Iterable[str]) -> None:
    """A source's name is a path, a path with `#` and a part of that file, or any other text."""
    read = {
        os.path.realpath(name)
        for source in sources
        for name in accumulate(source.split("#"), "{}#{}".format)
    }
    for output in outputs:
        if output.is_file() and os.path.realpath(output) in read:
            raise ActedgeError(f"Cannot write {output}: it is also an input. Choose another name.")
