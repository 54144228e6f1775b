"""A video file as a source of frames."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path
from typing import TypeVar

import av
from av.codec.hwaccel import HWAccel

from ...common.errors import ActedgeError
from .decoder import Stamped, ends_abruptly, open_decoder
from .display import Display
from .frame import Frame, Source, check_file, check_size
from .hardware import choose_decoder, gstreamer_pictures, open_nvdec

log = logging.getLogger(__name__)

# Formats without an index seek to a byte, and the next key frame can lie past the target.
_SEEK_LEADS_S = (0, 2, 12, 60)
_ROUNDING_S = 1e-6

T = TypeVar("T")

# Outputs give times to the microsecond, and two frames must never share one.
_LEAST_STEP_S = 1e-5


class VideoFile:
    """The first video stream of a local file. Construction checks that it can be decoded.

    With `hardware`, NVDEC or a Jetson's decoder is used where it can be, and the reason is logged
    where it cannot. `decoder` says which was taken: "software", "nvdec" or "jetson".
    """

    def __init__(self, path: str | os.PathLike[str], *, hardware: bool = False) -> None:
        self.name = os.fspath(path)
        self._path = Path(path)
        check_file(self._path)
        with open_decoder(self._path) as decoder:
            decoder.stream.codec_context.thread_type = "SLICE"  # Frame threads delay the first.
            stamp_s, first = next(decoder.pictures(), (None, None))
            if first is None:
                raise ActedgeError(f"{self.name} has no frame that can be decoded.")
            self.frame_count = decoder.stream.frames or None
            self.duration_s = decoder.duration_s
            self._period_s = decoder.period_s
            self._display = Display(first, decoder.stream.sample_aspect_ratio)
        self._origin_s = stamp_s
        self.size_hw = self._display.size_hw
        check_size(self.name, *self.size_hw)
        self.decoder = choose_decoder(self._path) if hardware else "software"

    def __iter__(self) -> Iterator[Frame]:
        return self._frames(self._timed_pictures())

    def segment(self, start_s: float, end_s: float) -> Source:
        """The frames from `start_s` up to `end_s`, as a source that counts from 0 again."""
        return _Segment(f"{self.name}[{start_s:g}-{end_s:g} s]", self, start_s, end_s)

    def frames_from(self, start_s: float) -> Iterator[Frame]:
        """Seek to `start_s` and go on to the end. Times are the video's own; numbers start at 0."""
        timed = self._timed_pictures_from(start_s)
        return self._frames(dropwhile(lambda each: each[0] + _ROUNDING_S < start_s, timed))

    def _hwaccel(self) -> HWAccel | None:
        return open_nvdec() if self.decoder == "nvdec" else None

    def _timed_pictures(self) -> Iterator[tuple[float, av.VideoFrame]]:
        return rising_times(self._pictures(), self._period_s)

    def _pictures(self) -> Iterator[Stamped]:
        with open_decoder(self._path, self._hwaccel()) as decoder:
            if self.decoder == "jetson":
                yield from self._jetson_pictures(decoder.stamps())
            else:
                yield from decoder.pictures()
            damage = decoder.damage
            if not damage and ends_abruptly(self._path, decoder.stream.container.format.name):
                damage = "it ends in the middle of its data"
            if damage:
                log.warning(
                    "%s is cut short or damaged: %s. The frames that could be decoded were used.",
                    self.name,
                    damage,
                )

    def _jetson_pictures(self, stamps: Iterable[float | None]) -> Iterator[Stamped]:
        """GStreamer's pictures with FFmpeg's stamps. Software finishes what GStreamer does not."""
        # A recording that starts between key frames has packets that give no picture.
        origin_s = self._origin_s
        stamps = dropwhile(
            lambda s: s is not None and origin_s is not None and s < origin_s, stamps
        )
        with closing(gstreamer_pictures(self._path)) as pictures:
            for count, stamp_s in enumerate(stamps):
                if (picture := next(pictures, None)) is None:
                    log.warning("Decoding %s in software from frame %d on.", self.name, count)
                    with open_decoder(self._path) as decoder:
                        yield from islice(decoder.pictures(), count, None)
                    return
                yield stamp_s, picture

    def _timed_pictures_from(self, start_s: float) -> Iterator[tuple[float, av.VideoFrame]]:
        """Pictures from no later than `start_s`: by seeking, or else from the very beginning."""
        for lead_s in _SEEK_LEADS_S:
            if self._origin_s is None or start_s <= lead_s:
                break
            with open_decoder(self._path, self._hwaccel()) as decoder:
                if not decoder.seek(self._origin_s + start_s - lead_s):
                    break
                pictures = decoder.pictures()
                first = next(pictures, None)
                if first is None or first[0] is None:
                    continue
                if (landed_s := first[0] - self._origin_s) <= start_s + _ROUNDING_S:
                    for time_s, picture in rising_times(chain([first], pictures), self._period_s):
                        yield landed_s + time_s, picture
                    return
        yield from self._timed_pictures()

    def _frames(self, timed: Iterable[tuple[float, av.VideoFrame]]) -> Iterator[Frame]:
        for index, (time_s, picture) in enumerate(timed):
            yield self._display.frame(index, time_s, picture)


@dataclass(frozen=True)
class _Segment:
    name: str
    video: VideoFile
    start_s: float
    end_s: float
    frame_count: None = None

    def __iter__(self) -> Iterator[Frame]:
        first_s = 0.0
        for frame in self.video.frames_from(self.start_s):
            if frame.time_s + _ROUNDING_S >= self.end_s:
                return
            first_s = first_s if frame.index else frame.time_s
            frame.time_s -= first_s
            yield frame


def rising_times(
    stamped: Iterable[tuple[float | None, T]], period_s: float
) -> Iterator[tuple[float, T]]:
    """Keep every stamp that rises, and mend those that are missing, repeated or out of line.

    A lone bad stamp is fitted between its neighbours, so that later frames keep their times.
    Otherwise the clock has stuck or restarted, and goes on from one `period_s` later.
    """
    last_s = -period_s
    offset_s: float | None = None
    for current, following in pairwise(chain(stamped, [None])):
        assert current is not None
        stamp, item = current
        next_stamp = None if following is None else following[0]
        time_s = last_s + period_s
        if offset_s is None:
            offset_s = None if stamp is None else time_s - stamp
        else:
            own_s = -math.inf if stamp is None else stamp + offset_s
            next_s = -math.inf if next_stamp is None else next_stamp + offset_s
            next_is_sound = next_s >= last_s + 2 * _LEAST_STEP_S
            if own_s >= last_s + _LEAST_STEP_S and not (next_is_sound and next_s < own_s):
                time_s = own_s
            elif next_is_sound:
                time_s = min(time_s, (last_s + next_s) / 2)
            elif stamp is not None:
                offset_s = time_s - stamp
        last_s = time_s
        yield time_s, item
