"""Every output of a run behind one `write`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from secrets import token_hex

from ...common.errors import ActedgeError
from ..results import Event, FrameResult
from ..video.find import FOOTAGE_SUFFIXES
from .files.claims import claim_files
from .files.live import LiveEvents, LiveFrames, LiveTubes, LiveVideo
from .files.sink import Sink, refuse_to_overwrite
from .names import digest
from .pictures.annotated import AnnotatedVideo, videos_of
from .pictures.clip_folder import ClipFolder, clips_in
from .pictures.evidence import Evidence
from .records import EventsWriter, FramesWriter, TracedEvent, TubesWriter, event_line
from .settings import HttpSettings, OutputSettings
from .status import Status

_SINKS: list[Callable[[str], Sink]] = [FramesWriter, TubesWriter, EventsWriter, AnnotatedVideo]


class Outputs:
    """What `open_outputs` gives. `url` is the HTTP listener's, if there is one."""

    def __init__(self, status: Status, *, live: bool, traced: bool) -> None:
        self.status = status
        self.url: str | None = None
        self._live, self._traced = live, traced
        self._writers: list[Callable[[FrameResult], None]] = [status.write]
        self._clips: ClipFolder | None = None
        self._sinks: list[Sink] = []

    def write(self, result: FrameResult) -> None:
        if result.events and self._traced:
            result = replace(result, events=[self._trace(event) for event in result.events])
        for write in self._writers:
            write(result)

    def cut_short(self) -> None:
        """A run on files is being stopped. Its results will not replace finished ones."""
        for sink in self._sinks:
            sink.cut_short()
        if self._clips:
            self._clips.cut_short()

    def _trace(self, event: Event) -> TracedEvent:
        # A file gives the same results every time, ids included.
        event_id = token_hex(8) if self._live else digest(event_line(event))
        traced = replace(TracedEvent(**vars(event)), id=event_id)
        if self._clips and event.type == "start":
            return replace(traced, clip=str(self._clips.path_for(traced)))
        return traced


@contextmanager
def open_outputs(
    settings: OutputSettings,
    *,
    live: bool,
    sources: Sequence[str],
    inputs: Iterable[str | os.PathLike[str]] = (),
    event_delay_s: float = 2.0,
) -> Iterator[Outputs]:
    """Open the outputs that `settings` names, for the results of the sources with these names.

    When `live`, `write` neither waits nor fails, and the outputs are left valid however the block
    ends. Otherwise nothing is dropped, an error is raised, and files appear if the block succeeds.

    No output may replace a source or one of the other `inputs`. `event_delay_s` is the longest
    that a `start` event can come after its time, which evidence clips must reach back.

    Outputs that another run is using are refused, and so are a live run's files unless `live`.
    """
    paths = [settings.frames, settings.tubes, settings.events, settings.video]
    read: list[str | Path] = [*sources, *map(Path, inputs)]
    _check_names([Path(path) for path in paths if path], read)
    _spare_footage(settings.frames, settings.tubes, settings.events)
    if settings.video and not live:
        refuse_to_overwrite(videos_of(Path(settings.video), sources).values(), read)
    if settings.evidence:
        refuse_to_overwrite(clips_in(Path(settings.evidence.folder)), read)
    status = Status(sources if live else (), (settings.http or HttpSettings()).stuck_s)
    outputs = Outputs(status, live=live, traced=bool(live or settings.mqtt or settings.evidence))
    began_unix_s = time.time()
    with ExitStack() as stack:
        stack.enter_context(claim_files(settings, sources, live=live))
        # Only runs that use paho and prometheus-client pay for importing them.
        if settings.http:
            from .http.listener import Listener

            listener = stack.enter_context(Listener(settings.http, status))
            outputs.url = listener.url
            outputs._writers.append(listener.write)
            status.output_stats.append(listener.stats)
        queued: list[Mqtt | Evidence | LiveFrames | LiveTubes | LiveEvents | LiveVideo] = []
        if settings.mqtt:
            from .mqtt.publisher import Mqtt

            queued.append(Mqtt(settings.mqtt, status, live=live, began_unix_s=began_unix_s))
        if settings.evidence:
            evidence = Evidence(settings.evidence, event_delay_s, live=live, sources=len(sources))
            outputs._clips = evidence.folder
            queued.append(evidence)
        if live:
            queued += _live_files(settings, sources, read, began_unix_s)
        for output in queued:
            status.output_stats.append(output.stats)
            stack.enter_context(output)
            outputs._writers.append(output.write)
        if live:
            for output in queued:  # These run first, so that all outputs close side by side.
                stack.callback(output.finish)
        else:
            # These close first, so that a broker that is away does not cost a run its files.
            for sink, path in zip(_SINKS, paths, strict=True):
                if path:
                    outputs._sinks.append(stack.enter_context(sink(path)))
                    outputs._writers.append(outputs._sinks[-1].write)
        yield outputs


def _live_files(
    settings: OutputSettings, sources: Sequence[str], read: list[str | Path], began_unix_s: float
) -> Iterator[LiveFrames | LiveTubes | LiveEvents | LiveVideo]:
    if settings.video:
        video = LiveVideo(Path(settings.video), sources)
        refuse_to_overwrite(video.paths.values(), read)
        yield video
    if settings.frames:
        yield LiveFrames(Path(settings.frames))
    if settings.events:
        yield LiveEvents(Path(settings.events), began_unix_s)
    if settings.tubes:
        yield LiveTubes(Path(settings.tubes))


def _check_names(paths: list[Path], read: list[str | Path]) -> None:
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise ActedgeError("Two outputs have the same file name. Give each its own.")
    refuse_to_overwrite(paths, read)


def _spare_footage(*json_outputs: str | None) -> None:
    """In `--tubes *.mp4`, the first video is taken for the output, and so is not an input."""
    for path in map(Path, filter(None, json_outputs)):
        if path.suffix.lower() not in FOOTAGE_SUFFIXES or not os.path.isfile(path):  # noqa: PTH113
            continue
        with path.open("rb") as file:
            start = file.read(1)
        if start not in b"[{":  # Earlier results can have any name, and can be empty.
            raise ActedgeError(
                f"Cannot write JSON to {path}: it is a video or an image. "
                "Give the option a file name of its own, such as out.json."
            )
