"""Files that are slow to make and safe to lose."""

from __future__ import annotations

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from ..common.errors import ActedgeError
from ..common.files import replacing

log = logging.getLogger(__name__)


def cache_dir() -> Path:
    """The folder for engines and downloads. It may not exist yet."""
    chosen = os.environ.get("ACTEDGE_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("actedge")


def read_checked(path: Path) -> bytes | None:
    """The file's contents, or None if it is missing or does not match the checksum beside it."""
    try:
        data = path.read_bytes()
        if _checksum_path(path).read_bytes() == _checksum_line(path, data):
            return data
    except OSError:
        return None
    log.warning("%s is damaged, and will be made again.", path)
    return None


def write_checked(path: Path, data: bytes) -> None:
    """Save a file and its checksum, each whole or not at all. A full disk does not stop a run."""
    try:
        with replacing(_checksum_path(path)) as checksum, replacing(path) as scratch:
            scratch.write_bytes(data)
            checksum.write_bytes(_checksum_line(path, data))
    except (ActedgeError, OSError) as error:
        log.warning("%s. Set ACTEDGE_CACHE to a folder that can hold it.", str(error).rstrip("."))


def remove_checked(path: Path) -> None:
    for target in _checksum_path(path), path:
        with suppress(FileNotFoundError, NotADirectoryError):
            target.unlink()


def _checksum_path(path: Path) -> Path:
    return path.with_name(path.name + ".sha256")


def _checksum_line(path: Path, data: bytes) -> bytes:
    """In the form that `sha256sum --check` reads."""
    return f"{hashlib.sha256(data).hexdigest()}  {path.name}\n".encode()
