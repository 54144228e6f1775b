"""What keeps one run from spoiling another's outputs, while that one runs and afterwards."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import ActedgeError
from .growing import is_piped
from .names import video_paths
from .settings import OutputSettings

# Only a camera's results are dated by the clock: `unix_s`, `start_unix_s`, and the names of clips.
_CLOCK_KEY, _LIVE_CLIPS = b'unix_s":', "????????T??????Z_*.actedge.mp4"
# Only a live video is fragmented, which a box in its header announces.
_FRAGMENTS_BOX, _HEADER_BYTES = b"mvex", 2048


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


@contextmanager
def claim_files(settings: OutputSettings, sources: Sequence[str], *, live: bool) -> Iterator[None]:
    """Hold the files and the evidence folder. A run on files may not have a live run's."""
    names = [settings.frames, settings.tubes, settings.events, settings.video]
    files = [Path(name) for name in names if name and not is_piped(Path(name))]
    with ExitStack() as stack:
        for path in files:
            real = Path(os.path.realpath(path))
            stack.enter_context(claim(real.parent / f".{real.name}.lock", str(path)))
        if settings.evidence:
            folder = Path(settings.evidence.folder)
            stack.enter_context(claim(folder / ".lock", f"the evidence folder {folder}"))
            if not live and any(folder.glob(_LIVE_CLIPS)):
                raise ActedgeError(
                    f"{folder} holds a live run's evidence, which a run on files could push out "
                    "of the quota. Choose another folder."
                )
        if not live:
            if settings.video:
                stems = {source: Path(source).stem for source in sources}
                files += video_paths(Path(settings.video), stems).values()
            for path in filter(_is_live_log, files):
                raise ActedgeError(
                    f"{path} holds a live run's results, which a run on files would replace. "
                    "Choose another name, or move the file away."
                )
        yield


def _is_live_log(path: Path) -> bool:
    """By its content, which stays true of a log that was moved, or that release 0.2.0 wrote."""
    if not path.is_file() or not path.stat().st_size:
        return False
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if data[4:8] == b"ftyp":
                return data.find(_FRAGMENTS_BOX, 0, _HEADER_BYTES) >= 0
            return data.find(_CLOCK_KEY) >= 0
    except OSError as error:
        raise ActedgeError(f"Cannot write {path}: {error.strerror}.") from error


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
