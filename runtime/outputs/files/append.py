"""The files of a live run: readable as they grow, and never at the cost of an earlier run's.

A file is opened anew for each write, so one that was rotated or deleted needs no signal.
"""

from __future__ import annotations

import os
import sys
from contextlib import closing
from io import FileIO
from itertools import count
from pathlib import Path

from ....common.files import is_stream
from ..names import utc_stamp
from ..records import list_end, list_items

_EMPTY_LIST = list_end(empty=True)


def set_aside(path: Path) -> None:
    """Free the name `path`: a file that has it gains the time of its last write."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_file() or not (found := path.stat()).st_size:
        return
    for attempt in count(1):
        stamp = utc_stamp(found.st_mtime) + (f"_{attempt}" if attempt > 1 else "")
        aside = path.with_name(f"{path.stem}.{stamp}{path.suffix}")
        if not aside.exists():
            path.rename(aside)
            return


def is_piped(path: Path) -> bool:
    return os.fspath(path) == "-" or (not path.is_dir() and is_stream(path))


class Appender:
    """Adds whole lines to a file or a stream. After an OSError, give it the same lines again."""

    def __init__(self, path: Path, *, durable: bool) -> None:
        self._path, self._durable = path, durable
        self._piped = is_piped(path)
        self._stream: FileIO | None = None
        # How much of the lines a failed call wrote, and the inode and size that it left.
        self._done = 0
        self._left: tuple[int, int] | None = None

    def append(self, lines: bytes) -> None:
        if self._piped:
            self._write(self._open_stream(), lines)
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileIO(self._path, "a+") as file:
            found = os.fstat(file.fileno())
            # Finishing a cut line is better than taking it back: `tail -f` would start again.
            if not self._done or (found.st_ino, found.st_size) != self._left:
                self._done = lines.rfind(b"\n", 0, self._done) + 1
                if found.st_size and os.pread(file.fileno(), 1, found.st_size - 1) != b"\n":
                    file.write(b"\n")
            try:
                self._write(file, lines)
            except OSError:
                self._left = found.st_ino, os.fstat(file.fileno()).st_size
                raise

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def _open_stream(self) -> FileIO:
        if self._stream is None:  # Only now, since opening a named pipe waits for its reader.
            # Unbuffered: Python aborts at exit if a stuck thread holds the lock of sys.stdout.
            standard = os.fspath(self._path) == "-"
            self._stream = FileIO(os.dup(sys.stdout.fileno()) if standard else self._path, "a")
        return self._stream

    def _write(self, file: FileIO, lines: bytes) -> None:
        while self._done < len(lines):
            self._done += os.write(file.fileno(), memoryview(lines)[self._done :])
        if self._durable and not self._piped:
            os.fsync(file.fileno())
        self._done = 0


class ListFile:
    """A JSON list that is whole after every write. An earlier run's is set aside."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._size = -1

    def extend(self, items: list[bytes]) -> None:
        if not self._path.is_file() or self._path.stat().st_size != self._size:
            self._start()
        if not items:
            return
        empty = self._size == len(_EMPTY_LIST)
        end = list_end(empty=empty)
        with FileIO(self._path, "r+") as file:
            at = file.seek(self._size - len(end))
            rest = memoryview(list_items(items, first=empty) + list_end(empty=False))
            try:
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(self._size)
                os.pwrite(file.fileno(), end, at)
                raise
            self._size = file.tell()

    def close(self) -> None:
        self.extend([])

    def _start(self) -> None:
        size = self._path.stat().st_size if self._path.is_file() else 0
        if size != len(_EMPTY_LIST) or self._path.read_bytes() != _EMPTY_LIST:
            set_aside(self._path)
            self._path.write_bytes(_EMPTY_LIST)
        self._size = len(_EMPTY_LIST)


class ListStream:
    """A JSON list for a pipe, which is whole once it is closed."""

    def __init__(self, path: Path) -> None:
        self._stream = Appender(path, durable=False)
        self._empty = True

    def extend(self, items: list[bytes]) -> None:
        if items:
            self._stream.append(list_items(items, first=self._empty))
            self._empty = False

    def close(self) -> None:
        with closing(self._stream):
            self._stream.append(list_end(empty=self._empty))
