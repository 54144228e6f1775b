"""The folder of evidence clips, and its quota."""

from __future__ import annotations

import re
import shutil
from collections import deque
from contextlib import suppress
from pathlib import Path

from ....common.errors import ActedgeError
from ....common.files import DISK_FULL, create_private, keep_from_others, put_in_place, writing
from ..names import slug, utc_stamp
from ..records import TracedEvent

# Only files named like this are counted or deleted, so a clip that is renamed is kept for good.
_OWN = re.compile(r"(\d{8}T\d{6}Z|\d+\.\ds)_[\w-]+_[0-9a-f]{16}\.actedge\.mp4(\.part)?")
# What is left free on the disk: this share of it, but no more than so many bytes.
_SPARE_SHARE, _SPARE_BYTES = 0.1, 256 * 2**20
_BLOCK_BYTES = 4096


def clips_in(folder: Path) -> list[Path]:
    """A name such as a new clip will have, and the clips that it could delete."""
    return [folder / "*.mp4", *_own_clips(folder)]


class ClipFolder:
    def __init__(self, folder: Path, quota_bytes: int) -> None:
        # A folder that holds anything else is not ours to close, but the clips in it are.
        clips = _own_clips(folder)
        others = {*folder.glob("*")} - {*clips, folder / ".lock", folder / "lost+found"}
        for path in clips if others else [*clips, folder]:
            keep_from_others(path)
        self._folder, self._quota_bytes = folder.absolute(), quota_bytes
        self._clips: deque[tuple[str, int]] = deque()  # Name and size, oldest first.
        self._bytes = 0
        self._listed_ns: int | None = None
        # Set when the clips to come may end early, so that they replace none of an earlier run's.
        self.keeps_earlier = False

    def path_for(self, event: TracedEvent) -> Path:
        when = f"{abs(event.time_s):08.1f}s" if event.unix_s is None else utc_stamp(event.unix_s)
        what = slug(event.rule or event.label or event.type)
        return self._folder / f"{when}_{slug(event.source)}_{what}_{event.id}.actedge.mp4"

    def add(self, path: Path, video: bytes) -> None:
        """Store the clip `path`. Older ones make room for it, in the quota and on the disk."""
        if self.keeps_earlier and path.exists():
            return
        if len(video) > self._quota_bytes:
            raise ActedgeError("One evidence clip is larger than the whole quota. Raise quota_mib.")
        with writing(path):
            self._folder.mkdir(0o770, parents=True, exist_ok=True)
            # Someone else has been here, or a video that is run again gives the same names.
            if self._folder.stat().st_mtime_ns != self._listed_ns or path.exists():
                self._list(but=path.name)
            self._store(path, video)
        self._delete(self._bytes + len(video) - self._quota_bytes)
        # One goes for each that comes, so clips stop short of the room that events need.
        disk = shutil.disk_usage(self._folder)
        if disk.free < min(disk.total * _SPARE_SHARE, _SPARE_BYTES):
            self._delete(1)
        self._clips.append((path.name, len(video)))
        self._bytes += len(video)
        self._listed_ns = self._folder.stat().st_mtime_ns

    def _store(self, path: Path, video: bytes) -> None:
        try:
            _write(path, video)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise
            # Only once, or whatever else fills the disk would cost every clip at the first event.
            lacking = len(video) - shutil.disk_usage(self._folder).free
            if lacking > self._bytes + len(self._clips) * _BLOCK_BYTES:
                raise
            self._delete(len(video) + _BLOCK_BYTES if lacking <= 0 else lacking + _BLOCK_BYTES)
            _write(path, video)

    def _delete(self, size: int) -> None:
        """Delete the oldest clips, until `size` bytes or all of them are gone."""
        keep = self._bytes - size
        while self._clips and self._bytes > keep:
            name, oldest = self._clips.popleft()
            self._bytes -= oldest
            (self._folder / name).unlink(missing_ok=True)

    def _list(self, but: str) -> None:
        found = []
        for path in _own_clips(self._folder):
            with suppress(FileNotFoundError):
                found.append((path.stat().st_mtime_ns, path.name, path.stat().st_size))
        self._clips = deque((name, size) for _, name, size in sorted(found) if name != but)
        self._bytes = sum(size for _, size in self._clips)


def _own_clips(folder: Path) -> list[Path]:
    named = (path for path in folder.glob("*") if _OWN.fullmatch(path.name))
    return [path for path in named if path.is_file() and not path.is_symlink()]


def _write(path: Path, video: bytes) -> None:
    # One that a power failure leaves behind is counted, and deleted in its turn.
    scratch = path.with_name(path.name + ".part")
    try:
        create_private(scratch)
        scratch.write_bytes(video)
        put_in_place(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)
