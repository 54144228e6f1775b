"""Reading text, and writing outputs that appear whole or not at all, also after a power failure."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from .errors import ActedgeError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_SCRATCH = ".actedge-"
# Locked for as long as its scratch folder is in use. The kernel unlocks it when the owner dies.
_IN_USE = ".actedge-in-use"


def read_text(path: Path, what: str = "") -> str:
    """A text file of the user's. An error calls it "the `what` file"."""
    name = f"the {what} file {path}" if what else path
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ActedgeError(f"Cannot read {name}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ActedgeError(
            f"Cannot read {name}: it is not UTF-8 text. Save it as UTF-8."
        ) from error


@contextmanager
def replacing(target: Path, rename: Callable[[Path], Path] = Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of the file `target` if the block succeeds.

    `rename` is asked after the block, and may give the file another name in the same folder.
    """
    refuse_folder(target)
    if is_stream(target):
        yield target
        return
    target = target.resolve()
    with scratch_beside(target) as folder:
        yield (scratch := folder / target.name)
        with suppress(OSError):  # A file that was made private stays so.
            scratch.chmod(stat.S_IMODE(scratch.stat().st_mode & target.stat().st_mode))
        put_in_place(scratch, rename(target))


def refuse_folder(target: Path) -> None:
    if target.is_dir():
        raise ActedgeError(f"Cannot write {target}: it is a folder. Give a file name.")


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn an OSError in the block into an error that names `target`."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader, such as `head`, has all that it wants.
    except OSError as error:
        raise ActedgeError(f"Cannot write {target}: {error.strerror}.") from error


def put_in_place(scratch: Path, target: Path) -> None:
    """Rename a file or a folder, so that no power failure leaves the name without the data."""
    sync(scratch)
    scratch.replace(target)
    _sync_folder(target.parent)


def sync(path: Path) -> None:
    """Wait until a file, or a folder and all that it holds, is on the disk."""
    if path.is_dir():
        for child in path.iterdir():
            sync(child)
        _sync_folder(path)
    else:
        _fsync(path)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Some network file systems cannot, and a drop box cannot be opened.
        _fsync(folder)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_stream(target: Path) -> bool:
    """A stream is appended to, even where a shell has sent it to a file."""
    return (
        target.match("/dev/std*")
        or target.match("/dev/fd/*")
        or (target.exists() and not target.is_file())
    )


def keep_from_others(path: Path) -> None:
    """Leave access to the owner and the group, where the file system has such modes."""
    with suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & stat.S_IRWXO and not mode & stat.S_ISVTX:  # A sticky folder is meant for all.
            path.chmod(mode & ~stat.S_IRWXO)


def create_private(path: Path) -> None:
    """Make an empty file for a camera's pictures, which only its owner and group can read."""
    if not is_stream(path):
        path.touch(0o660)
        keep_from_others(path)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A temporary folder on the file system of `target`, so that a rename from it is atomic."""
    in_block = False
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(target.parent) as folder:
            in_block = True
            yield folder
    except OSError as error:
        if in_block and error.errno not in DISK_FULL:
            raise  # It may be about a file that the block reads.
        raise ActedgeError(f"Cannot write {target}: {error.strerror}.") from error


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder. If this process is killed, the next to work in `parent` removes it."""
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    _clear_abandoned(parent)
    with tempfile.TemporaryDirectory("", _SCRATCH, parent, ignore_cleanup_errors=True) as name:
        claim = Path(name, f"{_IN_USE}.new")
        with claim.open("wb") as lock:
            # It gets its name only once it is locked. Where nothing can be, nothing is cleared.
            with suppress(OSError):
                _lock(lock)
                claim.rename(claim.with_name(_IN_USE))
            yield Path(name)


@lru_cache  # Once, since a cache of many files would otherwise be listed for each of them.
def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_SCRATCH}*"):
        with suppress(OSError):
            with (folder / _IN_USE).open("r+b") as lock:
                _lock(lock)
            if folder.lstat().st_uid == os.geteuid():
                shutil.rmtree(folder)


def _lock(file: IO[bytes]) -> None:
    if sys.platform == "win32":
        raise OSError(errno.ENOLCK, "Windows has no flock")
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
