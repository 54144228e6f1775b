"""Checking and locking a run's files, before any output is opened."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ....common.errors import ActedgeError
from ....common.files import DISK_FULL, refuse_folder
from ..base import RunContext
from ..pictures.annotated import videos_of
from ..pictures.clip_folder import clips_in
from ..settings import FILE_KEYS, OutputSettings
from .append import is_piped
from .guards import refuse_footage, refuse_live_log, refuse_to_overwrite

_LIVE_CLIPS = "????????T??????Z_*.actedge.mp4"  # Only a camera's are named by the clock.


@contextmanager
def claim_files(
    settings: OutputSettings, run: RunContext, inputs: Iterable[Path]
) -> Iterator[None]:
    """Hold the files and the evidence folder. A run on files may not have a live run's."""
    paths = {key: Path(name) for key in FILE_KEYS if (name := getattr(settings, key))}
    if len(set(map(os.path.realpath, paths.values()))) < len(paths):
        raise ActedgeError("Two outputs have the same file name. Give each its own.")
    read: list[str | Path] = [*run.sources, *inputs]
    refuse_to_overwrite(paths.values(), read)
    for key in paths.keys() - {"video"}:
        refuse_footage(paths[key])
    videos = videos_of(paths["video"], run.sources, live=run.live) if settings.video else {}
    refuse_to_overwrite(videos.values(), read)
    folder = Path(settings.evidence.folder) if settings.evidence else None
    refuse_to_overwrite(clips_in(folder) if folder else [], read)

    files = {key: path for key, path in paths.items() if not is_piped(path)}
    with ExitStack() as stack:
        for key, path in files.items():
            real = Path(os.path.realpath(path))
            stack.enter_context(claim(real.parent / f".{real.name}.lock", str(path)))
            if run.live:  # It raises no error later, so what can never work is refused now.
                refuse_folder(path)
                appended = key in ("frames", "events") and os.path.isfile(path)  # noqa: PTH113
                _check_writable(path, None if appended else real.parent)
        if folder:
            stack.enter_context(claim(folder / ".lock", f"the evidence folder {folder}"))
            _check_writable(folder, folder)
            if not run.live and any(folder.glob(_LIVE_CLIPS)):
                raise ActedgeError(
                    f"{folder} holds a live run's evidence, which a run on files could push out "
                    "of the quota. Choose another folder."
                )
        for path in () if run.live else (*files.values(), *videos.values()):
            refuse_live_log(path)
        yield


@contextmanager
def claim(lock_path: Path, what: str, mode: int = 0o666) -> Iterator[None]:
    """Refuse `what` to other runs. The lock ends with its process, however that ends.

    The default `mode` lets the service take over the file that root's killed run left.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(lock_path, timeout=0, mode=mode, thread_local=False)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock)
            stack.callback(_remove, lock_path)
        except Timeout:
            raise ActedgeError(
                f"Another run is using {what}. Stop it, or give this run outputs of its own."
            ) from None
        except OSError:
            pass  # A full disk must not stop a live run, and each output explains its own errors.
        yield


def _check_writable(path: Path, folder: Path | None) -> None:
    """`folder` is one that will gain files. Without it, `path` only grows."""
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder or path, os.W_OK):
            raise ActedgeError(f"Cannot write {path}: it is read-only, or not permitted.")
    except OSError as error:
        # A full disk may pass, and must not keep the other outputs from starting.
        if error.errno not in DISK_FULL:
            raise ActedgeError(f"Cannot write {path}: {error.strerror}.") from error


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
