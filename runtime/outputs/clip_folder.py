"""The folder of evidence clips, and its quota."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import ActedgeError
from .growing import check_writable
from .names import slug, utc_stamp
from .records import TracedEvent

# Only files named like this are counted or deleted, so a clip that is renamed is kept for good.
_OWN = re.compile(r"(\d{8}T\d{6}Z|\d+\.\ds)_[\w-]+_[0-9a-f]{16}\.actedge\.mp4(\.part)?")


def clips_in(folder: Path) -> list[Path]:
    """A name such as a new clip will have, and the clips that it could delete."""
    return [folder / "*.mp4", *(path for path in folder.glob("*") if _OWN.fullmatch(path.name))]


class ClipFolder:
    def __init__(self, folder: Path, quota_bytes: int) -> None:
        check_writable(folder, folder)
        self._folder, self._quota_bytes = folder.absolute(), quota_bytes
        self._clips: deque[tuple[str, int]] = deque()  # Name and size, oldest first.
        self._bytes = 0
        self._listed_ns: int | None = None
        self._partial = False

    def path_for(self, event: TracedEvent) -> Path:
        when = f"{abs(event.time_s):08.1f}s" if event.unix_s is None else utc_stamp(event.unix_s)
        what = slug(event.rule or event.label or event.type)
        return self._folder / f"{when}_{slug(event.source)}_{what}_{event.id}.actedge.mp4"

    def cut_short(self) -> None:
        """The clips to come may end early, so they replace none of an earlier run's."""
        self._partial = True

    @contextmanager
    def adding(self, path: Path) -> Iterator[Path]:
        """Yield a scratch file, which becomes the clip `path` once older ones have made room."""
        self._folder.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # A video that is run again gives the same names.
        if self._folder.stat().st_mtime_ns != self._listed_ns:  # Someone else has been here.
            self._list()
        # One that a power failure leaves behind is counted, and deleted in its turn.
        scratch = path.with_name(path.name + ".part")
        try:
            yield scratch
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
            size = scratch.stat().st_size
            self._make_room(size)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
        self._clips.append((path.name, size))
        self._bytes += size
        self._listed_ns = self._folder.stat().st_mtime_ns

    def _make_room(self, size: int) -> None:
        if size > self._quota_bytes:
            raise ActedgeError("One evidence clip is larger than the whole quota. Raise quota_mib.")
        while self._bytes + size > self._quota_bytes:
            name, oldest = self._clips.popleft()
            self._bytes -= oldest
            (self._folder / name).unlink(missing_ok=True)

    def _list(self) -> None:
        found = []
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if _OWN.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        found.append((entry.stat().st_mtime_ns, entry.name, entry.stat().st_size))
        self._clips = deque((name, size) for _, name, size in sorted(found))
        self._bytes = sum(size for _, size in self._clips)
