"""What keeps one run from spoiling another's outputs, while that one runs and afterwards."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ....common.errors import ActedgeError
from ..pictures.annotated import videos_of
from ..settings import OutputSettings
from .append import is_piped
from .sink import refuse_live_log

_LIVE_CLIPS = "????????T??????Z_*.actedge.mp4"  # Only a camera's are named by the clock.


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
                files += videos_of(Path(settings.video), sources).values()
            for path in files:
                refuse_live_log(path)
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
