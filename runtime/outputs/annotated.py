"""The sources again, with the results drawn on them."""

from __future__ import annotations

import os
import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from ..errors import ActedgeError
from ..files import replacing, scratch_beside
from ..results import FrameResult
from ..video.writer import Encoder, join_videos
from .drawing import draw_people
from .sink import Sink, refuse_to_overwrite

_QUEUED_FRAMES = 8
# Nothing says when a source has ended, and an encoder holds many frames. So one is closed when
# this many results of other sources have passed, and its source gets a new part if it returns.
_IDLE_RESULTS = 128
_BACKDROP = 32  # The grey behind the skeletons of a keypoint file.


class AnnotatedVideo(Sink):
    """An H.264 MP4 for each source, drawn and encoded on a worker thread.

    One source is written to `path`. Several are written beside it, each as `<stem>-<source>.mp4`.
    After the block, `paths` maps each source to its video.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.paths: dict[str, Path] = {}

    @contextmanager
    def _open(self) -> Iterator[None]:
        if self.path.is_dir() or self.path.suffix.lower() not in (".mp4", ".m4v", ".mov"):
            raise ActedgeError(f"Cannot write a video to {self.path}. Give a file ending in .mp4.")
        self._queued: deque[Future[None]] = deque()
        with scratch_beside(self.path.resolve()) as folder:
            with _Recorder(folder) as self._recorder, ThreadPoolExecutor(1) as self._worker:
                yield
                while self._queued:
                    self._queued.popleft().result()
            self._publish(self._recorder.parts)

    def _write(self, result: FrameResult) -> None:
        self._queued.append(self._worker.submit(self._recorder.record, result))
        if len(self._queued) > _QUEUED_FRAMES:
            self._queued.popleft().result()

    def _publish(self, parts: dict[str, list[Path]]) -> None:
        paths = _video_paths(self.path, list(parts))
        refuse_to_overwrite(paths.values(), parts)
        with ExitStack() as all_or_none:
            for source, path in paths.items():
                scratch = all_or_none.enter_context(replacing(path))
                if len(parts[source]) == 1 and not scratch.exists():
                    shutil.move(parts[source][0], scratch)
                else:
                    join_videos(parts[source], scratch)
        self.paths = paths


class _Recorder(ExitStack):
    """Draws results and encodes them into numbered files, with `parts` listing each source's."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.parts: dict[str, list[Path]] = {}
        self._folder = folder
        self._count = 0
        # Least recently used first, with the count at that use.
        self._open: dict[str, tuple[Encoder, int]] = {}

    def record(self, result: FrameResult) -> None:
        if result.source in self._open:
            encoder, _ = self._open.pop(result.source)
        else:
            part = self._folder / f"{self._count}.mp4"
            self.parts.setdefault(result.source, []).append(part)
            encoder = self.enter_context(Encoder(part))
        self._count += 1
        self._open[result.source] = encoder, self._count

        image = result.image
        if image is None:
            image = np.full((*result.size_hw, 3), _BACKDROP, np.uint8)
        if len(result.people):
            image = draw_people(image, result.people)
        encoder.write(image, result.time_s)

        source, (oldest, used) = next(iter(self._open.items()))
        if self._count - used > _IDLE_RESULTS:
            del self._open[source]
            oldest.close()


def _video_paths(path: Path, sources: list[str]) -> dict[str, Path]:
    if len(sources) == 1:
        return {sources[0]: path}
    paths: dict[str, Path] = {}
    uses: dict[str, int] = {}
    for source in sources:
        stem = f"{path.stem}-{Path(source).stem}"
        name = stem
        while name.casefold() in uses:  # Some file systems ignore case.
            uses[stem.casefold()] += 1
            name = f"{stem}-{uses[stem.casefold()]}"
        uses[name.casefold()] = 1
        paths[source] = path.with_name(name + path.suffix)
    return paths
