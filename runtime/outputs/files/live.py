"""The frames, tubes, events and video of a live run, each written on a thread of its own.

A failure is counted and tried again, and never stops the run.
"""

from __future__ import annotations

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...results import Event, FrameResult, Segment
from ...video.writer import VideoEncoder
from ..base import BaseOutput, RunContext
from ..open_events import last_lines, missing_ends
from ..pictures.annotated import annotate, videos_of
from ..pictures.timeline import WINDOW_S, TimelineStrip
from ..records import FrameLines, event_line, tube_records
from ..worker import QueueQuota, Worker, picture_room
from .append import Appender, ListFile, ListStream, is_piped, set_aside

_EVENTS = QueueQuota("events", 10_000)
_TUBES = QueueQuota("tubes", 2_000)  # One holds up to a minute of boxes.
_FRAMES_A_SOURCE = 256
_BATCH = 256
# Old hours can then be deleted, and no gap outgrows the 32 bits in which MP4 stores a duration.
_VIDEO_FILE_S = 3600
# Each attempt sets the last one's file aside, so a full disk must not cause one a frame.
_VIDEO_RETRY_S = 30


class LiveFrames(Worker[FrameResult], BaseOutput):
    def __init__(self, path: str, run: RunContext) -> None:
        file, line = Appender(Path(path), durable=False), FrameLines()
        super().__init__(
            run.status.new_output("frames", "frames"),
            lambda results: file.append(b"".join(map(line, results))),
            file.close,
            batch=_BATCH,
            retry=True,
        )

    def write(self, result: FrameResult) -> None:
        if result.is_frame:
            light = replace(result, picture=None, tubes=[])
            self.offer(light, QueueQuota("frames", _FRAMES_A_SOURCE, result.source))


class LiveEvents(Worker[Event], BaseOutput):
    """It begins with the ends of the events that the file's last run left open."""

    def __init__(self, path: str, run: RunContext) -> None:
        file = Appender(log := Path(path), durable=True)
        super().__init__(
            run.status.new_output("events", "events"),
            lambda events: file.append(b"".join(map(event_line, events))),
            file.close,
            batch=_BATCH,
            retry=True,
        )
        for end in [] if is_piped(log) else missing_ends(last_lines(log), run.began_unix_s):
            self.offer(end, _EVENTS)

    def write(self, result: FrameResult) -> None:
        for event in result.events:
            self.offer(event, _EVENTS)


class LiveTubes(Worker[bytes], BaseOutput):
    def __init__(self, path: str, run: RunContext) -> None:
        file = ListStream(Path(path)) if is_piped(Path(path)) else ListFile(Path(path))
        with suppress(OSError):  # A full disk: the first tube tries again, and reports it.
            file.extend([])
        stats = run.status.new_output("tubes", "tubes")
        super().__init__(stats, file.extend, file.close, batch=_BATCH, retry=True)

    def write(self, result: FrameResult) -> None:
        for tube in tube_records(result):
            self.offer(tube, _TUBES)


class _Recording(NamedTuple):
    encoder: VideoEncoder
    size_hw: tuple[int, int]
    start_s: float


class LiveVideo(Worker[FrameResult], BaseOutput):
    """A file is set aside when its hour or its size ends."""

    def __init__(self, path: str, run: RunContext) -> None:
        stats = run.status.new_output("video", "frames")
        super().__init__(stats, lambda one: self._record(*one), self._end_all)
        self._paths = videos_of(Path(path), run.sources, live=True)
        self._room = picture_room(len(run.sources))
        self._recordings: dict[str, _Recording] = {}
        self._failed: dict[str, tuple[float, str]] = {}
        self._recent: dict[str, list[Segment]] = {}

    def write(self, result: FrameResult) -> None:
        if result.segments:
            known = [*self._recent.get(result.source, ()), *result.segments]
            self._recent[result.source] = [s for s in known if s.end_s > result.time_s - WINDOW_S]
        if result.is_frame:
            self.offer(result, QueueQuota("frames", self._room, result.source))

    def _record(self, result: FrameResult) -> None:
        retry_s, reason = self._failed.get(result.source, (result.time_s, ""))
        if result.time_s < retry_s:
            raise OSError(reason)
        image = annotate(result)
        if recent := self._recent.get(result.source):
            image, now_s = image.copy(), result.time_s
            TimelineStrip(recent).draw(image, now_s, now_s - WINDOW_S, now_s)
        try:
            recording = self._recording(result)
            recording.encoder.write(image, result.time_s - recording.start_s)
        except Exception as error:
            self._failed[result.source] = result.time_s + _VIDEO_RETRY_S, str(error)
            with suppress(Exception):
                self._recordings.pop(result.source).encoder.close()
            raise

    def _recording(self, result: FrameResult) -> _Recording:
        if recording := self._recordings.get(result.source):
            length_s = result.time_s - recording.start_s
            if recording.size_hw == result.size_hw and length_s < _VIDEO_FILE_S:
                return recording
            recording.encoder.close()
        path = self._paths[result.source].resolve()
        set_aside(path)
        recording = _Recording(VideoEncoder(path, live=True), result.size_hw, result.time_s)
        self._recordings[result.source] = recording
        return recording

    def _end_all(self) -> None:
        with ExitStack() as every:
            for recording in self._recordings.values():
                every.callback(recording.encoder.close)
