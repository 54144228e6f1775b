"""The output folder: where a video's results go, and whether they are up to date.

Workers write only into scratch folders. The driver alone, which holds the lock, moves results into
place, so a worker that outlives its driver can spoil nothing.
"""

from __future__ import annotations

import json
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from ...common.errors import ActedgeError
from ...common.files import put_in_place

FRAMES, TUBES, EVENTS = "frames.jsonl", "tubes.json", "events.jsonl"
RECEIPT = "done.json"


class Provenance(msgspec.Struct, frozen=True):
    """What results were made from. A change to any of it outdates them."""

    manifest_sha256: str
    config_sha256: str
    video_bytes: int
    video_mtime_ns: int


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    source: str
    inputs: Provenance
    file_bytes: dict[str, int]
    frames: int
    tubes: int
    crowded_frames: int = 0  # Those that left out people beyond `max_people`.
    warnings: list[str]
    backend: str
    precisions: dict[str, str]

    def write(self, folder: Path) -> None:
        # msgspec refuses a file's name that is not UTF-8; the json module escapes it.
        (folder / RECEIPT).write_text(json.dumps(msgspec.to_builtins(self), indent=2) + "\n")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._scratch = self.folder / ".partial"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out, and clear away what a killed one left."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.folder / ".lock")
            held = lock.acquire(blocking=False)
        except Timeout:
            raise ActedgeError(
                f"Another run is writing to {self.folder}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise ActedgeError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        with held:
            shutil.rmtree(self._scratch, ignore_errors=True)
            try:
                yield
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def place_of(self, video: Path) -> Path:
        """The video's whole path, below the output folder.

        A shorter one could be claimed by another video, in this run or in a later one.
        """
        return self.folder.joinpath(*video.parent.resolve().parts[1:], video.name)

    def current(self, place: Path, inputs: Provenance, files: Collection[str]) -> Receipt | None:
        """The receipt of results that are whole and were made from `inputs`."""
        try:
            receipt = msgspec.convert(json.loads((place / RECEIPT).read_bytes()), Receipt)
            whole = all((place / f).stat().st_size == receipt.file_bytes.get(f) for f in files)
        except (OSError, ValueError, msgspec.ValidationError):
            return None
        return receipt if whole and receipt.inputs == inputs else None

    def new_scratch(self) -> Path:
        scratch = self._scratch / uuid.uuid4().hex
        scratch.mkdir(parents=True)
        return scratch

    def commit(self, scratch: Path, place: Path, receipt: Receipt) -> None:
        receipt.write(scratch)
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            put_in_place(scratch, place)
            return
        # File by file, to spare whatever else the user keeps there. The receipt vouches for the
        # set, so it goes first and comes back last.
        for name in (RECEIPT, FRAMES, TUBES, EVENTS):
            (place / name).unlink(missing_ok=True)
        for name in (*receipt.file_bytes, RECEIPT):
            put_in_place(scratch / name, place / name)
        scratch.rmdir()
