"""Outputs that appear whole or not at all."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import ActedgeError


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of the file `target` if the block succeeds."""
    if target.is_dir():
        raise ActedgeError(f"Cannot write {target}: it is a folder. Give a file name.")
    if is_stream(target):
        yield target
        return
    target = target.resolve()
    with scratch_beside(target) as folder:
        yield folder / target.name
        (folder / target.name).replace(target)


def is_stream(target: Path) -> bool:
    """A stream is appended to, even where a shell has sent it to a file."""
    return (
        target.match("/dev/std*")
        or target.match("/dev/fd/*")
        or (target.exists() and not target.is_file())
    )


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A temporary folder on the file system of `target`, so that a rename from it is atomic."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".actedge-", dir=target.parent)
    except OSError as error:
        raise ActedgeError(f"Cannot write {target}: {error.strerror}.") from error
    with scratch as folder:
        yield Path(folder)
