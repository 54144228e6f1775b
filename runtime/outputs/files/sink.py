"""What every output has in common."""

from __future__ import annotations

import logging
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate, count
from pathlib import Path
from types import TracebackType
from typing import TypeVar

from ....common.errors import ActedgeError
from ....common.files import is_stream
from ...keypoints.file import SUFFIXES as KEYPOINT_SUFFIXES
from ...results import FrameResult
from ...video.find import FOOTAGE_SUFFIXES, expand_folder
from ...video.images import IMAGE_SUFFIXES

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
        if not self._sources and result.unix_s is None:
            refuse_live_log(self.path)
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


def refuse_live_log(path: Path) -> None:
    """Known by its content: only a camera's results have `unix_s`, or fragments if a video."""
    if os.fspath(path) == "-" or not path.is_file() or is_stream(path) or not path.stat().st_size:
        return
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            found = data.find(b"mvex", 0, 2048) if data[4:8] == b"ftyp" else data.find(b'unix_s":')
    except OSError as error:
        raise ActedgeError(f"Cannot write {path}: {error.strerror}.") from error
    if found >= 0:
        raise ActedgeError(
            f"{path} holds a live run's results, which a run on files would replace. "
            "Choose another name, or move the file away."
        )


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    """No output may replace an input, lie among its frames, or be read with it the next time.

    A Path is one that the user gave. A str is a source's name: a path, a path with `#` and a part
    of that file, or any other text, which may also be the name of an unrelated folder.
    """
    read: set[Path] = set()
    searched: set[Path] = set()
    for each in inputs:
        names = accumulate(os.fspath(each).split("#"), "{}#{}".format)
        # Path.exists fails on a name that is too long for a file.
        found = {_real(name) for name in names if os.path.exists(name)}  # noqa: PTH110
        read |= found
        searched |= found if isinstance(each, Path) else set()
    for output in outputs:
        if os.fspath(output) == "-" or (is_stream(output) and not output.is_file()):
            continue
        if (real := _real(output)) in read or (_is_image(real) and real in _linked_from(read)):
            raise ActedgeError(f"Cannot write {output}: it is also an input. Choose another name.")
        for place in real, _real(output.parent) / output.name:
            for folder in read.intersection(place.parents):
                if _is_among(place, folder, read, searched=folder in searched):
                    raise ActedgeError(
                        f"Cannot write {output}: it would lie among the inputs in {folder}. "
                        "Choose a place outside that folder."
                    )


def _is_among(output: Path, folder: Path, read: set[Path], *, searched: bool) -> bool:
    suffix = output.suffix.lower()
    below = {path.suffix.lower() for path in read if folder in path.parents}
    if searched and below & KEYPOINT_SUFFIXES:
        return suffix in KEYPOINT_SUFFIXES
    hidden = any(part.startswith(".") for part in output.parent.relative_to(folder).parts)
    if hidden or not (searched or any(map(_is_image, folder.glob("*")))):
        return False
    try:
        sources = expand_folder(folder)
    except ActedgeError:
        return False
    return (searched or folder in sources) and (
        output.parent in sources or suffix in FOOTAGE_SUFFIXES
    )


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and path.is_file()


def _linked_from(folders: Iterable[Path]) -> set[Path]:
    return {_real(path) for folder in folders for path in folder.rglob("*") if path.is_symlink()}
