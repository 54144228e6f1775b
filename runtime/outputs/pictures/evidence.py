"""A short annotated clip around each `start` event."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...results import FrameResult, Image, People
from ...video.writer import encode_video
from ..base import BaseOutput, RunContext
from ..names import as_utf8
from ..records import TracedEvent
from ..settings import EvidenceSettings
from ..worker import QueueQuota, Worker, picture_room
from .clip_folder import ClipFolder
from .drawing import draw_footer, draw_people, track_colour
from .thumbnails import from_jpeg, shrink, to_jpeg

_SIDE = 640
# One thread keeps every camera's stills, so many cameras get fewer each.
_FPS, _CROWDED_FPS, _CROWD = 10, 5, 8
_JITTER = 0.15  # The share of a period by which a camera's stamp may be early.
# Events this late get every frame. Beyond it, the history is thinned to a fixed count.
_PROMPT_S, _THINNED_STILLS = 4, 200
_NOTICES, _CLIPS = QueueQuota("clips", 1000), QueueQuota("clips", 64)


class _Still(NamedTuple):
    """Nothing is drawn until there is an event, which most frames never see."""

    time_s: float
    jpeg: bytes
    people: People


class _Clip(NamedTuple):
    event: TracedEvent
    stills: list[_Still]


class Evidence(ExitStack, BaseOutput):
    """Writes the clips that events name."""

    wants_ids = True

    def __init__(self, settings: EvidenceSettings, run: RunContext) -> None:
        super().__init__()
        self.stats = run.status.new_output("evidence", "frames", "clips")
        self.folder = ClipFolder(Path(settings.folder), round(settings.quota_mib * 2**20))
        self._settings, self._delay_s = settings, run.event_delay_s
        self._live, self._room = run.live, picture_room(len(run.sources))
        self._fps = _CROWDED_FPS if run.live and len(run.sources) > _CROWD else _FPS
        # For each source: the time of its last still, and the people of its last frame.
        self._taken: dict[str, tuple[float, People]] = {}
        self._histories: dict[str, _History] = {}
        # Two threads, so that encoding a clip leaves no gap in the history. Keeping a still never
        # touches the disk, so its success says nothing of the output's state.
        self._keeper: Worker[FrameResult] = Worker(
            self.stats, lambda one: self._keep(*one), self._end_all, vouches=False
        )
        self._encoder: Worker[_Clip] = Worker(self.stats, lambda one: self._encode(*one))

    def __enter__(self) -> Evidence:
        if self._live:
            self.enter_context(self._encoder)
            self.enter_context(self._keeper)
            self.callback(self.finish)
        else:
            self.push(lambda kind, *_: None if kind else self._end_all())
        return self

    def finish(self) -> None:
        self._keeper.finish()
        self._encoder.limit_time()

    def cut_short(self) -> None:
        self.folder.keeps_earlier = True

    def write(self, result: FrameResult) -> None:
        if result.is_frame and self._is_due(result):
            frame = replace(result, tubes=[], events=[], is_last=False)
            self._pass_on(frame, QueueQuota("frames", self._room, result.source))
        if result.is_last or any(event.type in ("start", "offline") for event in result.events):
            self._pass_on(replace(result, picture=None, tubes=[], is_frame=False), _NOTICES)
        if result.is_last:
            self._taken.pop(result.source, None)

    def _is_due(self, result: FrameResult) -> bool:
        """Frames with new people have been through the networks, and so are RGB already."""
        last_s, people = self._taken.get(result.source, (-math.inf, None))
        periods = (result.time_s - last_s) * self._fps
        due = periods >= (2 if result.people is people else 1 - _JITTER)
        self._taken[result.source] = result.time_s if due else last_s, result.people
        return due

    def _pass_on(self, result: FrameResult, quota: QueueQuota) -> None:
        if self._live:
            self._keeper.offer(result, quota)
        else:
            self._keep(result)

    def _keep(self, result: FrameResult) -> None:
        history = self._histories.get(result.source)
        if history and result.is_frame and history.size_hw != result.size_hw:
            history.end()
            history = None
        if history is None:
            history = _History(self._settings, self._delay_s, result.size_hw, self._deliver)
            self._histories[result.source] = history
        if result.is_frame:
            image, people = shrink(result, _SIDE)
            history.add(_Still(result.time_s, to_jpeg(image), people))
        for event in result.events:
            if isinstance(event, TracedEvent) and event.clip:
                history.expect(event)
        if result.is_last or any(event.type == "offline" for event in result.events):
            self._histories.pop(result.source).end()

    def _end_all(self) -> None:
        while self._histories:
            self._histories.popitem()[1].end()

    def _deliver(self, clip: _Clip) -> None:
        if not clip.stills:
            self.stats.drop("clips")
        elif self._live:
            self._encoder.offer(clip, _CLIPS)
        else:
            self._encode(clip)

    def _encode(self, clip: _Clip) -> None:
        event, stills = clip
        colour = track_colour(event.track or 0)
        about = [
            event.stage or f"#{event.track}",
            event.rule or event.label or "",
            as_utf8(event.source),
        ]

        def draw(still: _Still) -> Image:
            image = draw_people(from_jpeg(still.jpeg), still.people)
            draw_footer(image, [f"{still.time_s - event.time_s:+.1f} s", *about], colour)
            return image

        times_s = [still.time_s - stills[0].time_s for still in stills]
        video = encode_video(map(draw, stills), times_s, self._fps)
        self.folder.add(self.folder.path_for(event), video)


class _History:
    """The latest stills of one connection, and the events that wait for more."""

    def __init__(
        self,
        settings: EvidenceSettings,
        delay_s: float,
        size_hw: tuple[int, int],
        deliver: Callable[[_Clip], None],
    ) -> None:
        self.size_hw, self._settings, self._deliver = size_hw, settings, deliver
        self._recent_s = settings.before_s + max(settings.after_s, _PROMPT_S)
        self._older_s = max(settings.before_s + delay_s - self._recent_s, 0)
        self._recent: deque[_Still] = deque()
        self._older: deque[_Still] = deque()
        self._waiting: list[TracedEvent] = []

    def add(self, still: _Still) -> None:
        self._recent.append(still)
        self._cut_clips(still.time_s)
        while self._recent[0].time_s < still.time_s - self._recent_s:
            aged = self._recent.popleft()
            spacing_s = self._older_s / _THINNED_STILLS
            if not self._older or aged.time_s - self._older[-1].time_s >= spacing_s:
                self._older.append(aged)
            while self._older[0].time_s < aged.time_s - self._older_s:
                self._older.popleft()

    def expect(self, event: TracedEvent) -> None:
        self._waiting.append(event)
        if self._recent:
            self._cut_clips(self._recent[-1].time_s)

    def end(self) -> None:
        self._cut_clips(math.inf)

    def _cut_clips(self, now_s: float) -> None:
        waiting, self._waiting = self._waiting, []
        for event in waiting:
            first_s = event.time_s - self._settings.before_s
            last_s = event.time_s + self._settings.after_s
            if now_s < last_s:
                self._waiting.append(event)
                continue
            every = [*self._older, *self._recent]
            within = [still for still in every if first_s <= still.time_s <= last_s]
            nearest = sorted(every, key=lambda still: abs(still.time_s - event.time_s))[:1]
            self._deliver(_Clip(event, within or nearest))
