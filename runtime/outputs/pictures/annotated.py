"""The sources again, with the results drawn on them."""

from __future__ import annotations

import os
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ....common.errors import ActedgeError
from ....common.files import replacing, scratch_beside
from ...results import FrameResult, Image, Segment
from ...video import VideoFile
from ...video.decoder import open_decoder
from ...video.writer import VideoEncoder, join_videos
from ..files.guards import refuse_to_overwrite
from ..files.writers import FileWriter
from ..names import slug, stem_of
from .drawing import draw_people, picture_of
from .timeline import TimelineStrip, window_around

_COMMENT = "Annotated by actedge"  # By which a later run knows that the video is no footage.
_QUEUED_FRAMES = 8
# Nothing says when a source has ended, and an encoder holds many frames. So one is closed when
# this many results of other sources have passed, and its source gets a new part if it returns.
_IDLE_RESULTS = 128


class AnnotatedVideo(FileWriter):
    """An H.264 MP4 for each source, drawn and encoded on a worker thread.

    One source is written to `path`. Several are written beside it, each as `<stem>-<source>.mp4`.
    After the block, `paths` maps each source to its video.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.paths: dict[str, Path] = {}

    @contextmanager
    def _open(self) -> Iterator[None]:
        videos_of(self.path, [])  # A bad name is refused before any work is done.
        self._queued: deque[Future[None]] = deque()
        self._segments: dict[str, list[Segment]] = {}
        self._lengths_s: dict[str, float] = {}
        with scratch_beside(self.path.resolve()) as folder:
            with _Recorder(folder) as self._recorder, ThreadPoolExecutor(1) as self._worker:
                yield
                while self._queued:
                    self._queued.popleft().result()
            self._publish(self._recorder.parts)

    def _write(self, result: FrameResult) -> None:
        if result.segments:
            self._segments.setdefault(result.source, []).extend(result.segments)
        if not result.is_frame:
            return
        self._lengths_s[result.source] = result.time_s
        self._queued.append(self._worker.submit(self._recorder.record, result))
        if len(self._queued) > _QUEUED_FRAMES:
            self._queued.popleft().result()

    def _publish(self, parts: dict[str, list[Path]]) -> None:
        paths = videos_of(self.path, parts)
        paths = {source: self._final_name(path) for source, path in paths.items()}
        refuse_to_overwrite(paths.values(), parts)
        with ExitStack() as all_or_none:
            for source, path in paths.items():
                scratch = all_or_none.enter_context(replacing(path))
                if source in self._segments:
                    self._add_timeline(source, parts[source], scratch)
                elif len(parts[source]) == 1 and not scratch.exists():
                    shutil.move(parts[source][0], scratch)
                else:
                    join_videos(parts[source], scratch)
        self.paths = paths

    def _add_timeline(self, source: str, parts: list[Path], path: Path) -> None:
        """A second pass over our own video, since a segment is known only after its frames."""
        whole = parts[0].with_suffix(".whole.mp4")
        join_videos(parts, whole)
        strip, length_s = TimelineStrip(self._segments[source]), self._lengths_s[source]
        with VideoEncoder(path, comment=_COMMENT) as encoder:
            for frame in VideoFile(whole):
                image = frame.image.copy()
                strip.draw(image, frame.time_s, *window_around(frame.time_s, length_s))
                encoder.write(image, frame.time_s)


def videos_of(path: Path, sources: Iterable[str], *, live: bool = False) -> dict[str, Path]:
    """The file of each source: `path` for one, and for several a name each beside it."""
    if path.is_dir() or path.suffix.lower() not in (".mp4", ".m4v", ".mov"):
        raise ActedgeError(f"Cannot write a video to {path}. Give a file ending in .mp4.")
    stems = {source: slug(source) if live else stem_of(source) for source in sources}
    if len(stems) == 1:
        return dict.fromkeys(stems, path)
    paths: dict[str, Path] = {}
    uses: dict[str, int] = {}
    for source, own in stems.items():
        name = stem = f"{path.stem}-{own}"
        while name.casefold() in uses:  # Some file systems ignore case.
            uses[stem.casefold()] += 1
            name = f"{stem}-{uses[stem.casefold()]}"
        uses[name.casefold()] = 1
        paths[source] = path.with_name(name + path.suffix)
    return paths


def is_annotated(path: Path) -> bool:
    with suppress(ActedgeError), open_decoder(path) as decoder:
        return decoder.stream.container.metadata.get("comment") == _COMMENT
    return False


def annotate(result: FrameResult) -> Image:
    image = picture_of(result)
    return draw_people(image, result.people) if len(result.people) else image


class _Recorder(ExitStack):
    """Draws results and encodes them into numbered files, with `parts` listing each source's."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.parts: dict[str, list[Path]] = {}
        self._folder = folder
        self._count = 0
        # Least recently used first, with the count at that use.
        self._open: dict[str, tuple[VideoEncoder, int]] = {}

    def record(self, result: FrameResult) -> None:
        if result.source in self._open:
            encoder, _ = self._open.pop(result.source)
        else:
            part = self._folder / f"{self._count}.mp4"
            self.parts.setdefault(result.source, []).append(part)
            encoder = self.enter_context(VideoEncoder(part, comment=_COMMENT))
        self._count += 1
        self._open[result.source] = encoder, self._count

        encoder.write(annotate(result), result.time_s)

        source, (oldest, used) = next(iter(self._open.items()))
        if self._count - used > _IDLE_RESULTS:
            del self._open[source]
            oldest.close()
