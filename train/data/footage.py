"""Opening labelled videos, and reading only the parts of them that are labelled."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from ...evaluate.datasets.videos import video_copies
from ...runtime.video import Frame, ImageSequence, VideoFile
from ...runtime.video.images import DEFAULT_FPS, IMAGE_SUFFIXES

Video: TypeAlias = VideoFile | ImageSequence
Interval: TypeAlias = tuple[float, float]  # start and end, in seconds

ROUNDING_S = 1e-6


def open_video(path: Path, fps: float | None = None) -> Video:
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageSequence(path, fps or DEFAULT_FPS)
    return VideoFile(path)


def fps_of(video: Video) -> float | None:
    """`LabelledVideo.fps`."""
    return video.fps if isinstance(video, ImageSequence) else None


def find_video(folders: Iterable[Path], name: str) -> Path | None:
    """The video file, or the folder of frames, that a data set calls `name`."""
    return next((path for folder in folders for path in video_copies(folder, name, True)), None)


def frame_times_s(video: Video) -> list[float]:
    """For labels that count frames. A camera's frames are seldom evenly spaced."""
    return [frame.time_s for frame in video]


def joined(spans: Iterable[Interval], gap_s: float) -> list[Interval]:
    """The spans in order, with those that are no more than `gap_s` apart made one."""
    merged: list[Interval] = []
    for start_s, end_s in sorted(spans):
        if merged and start_s <= merged[-1][1] + gap_s:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end_s))
        else:
            merged.append((start_s, end_s))
    return merged


class Excerpts:
    """The frames of a video within `spans`, which are in order. They keep their times."""

    frame_count = None

    def __init__(self, video: Video, spans: list[Interval]) -> None:
        self.name = video.name
        self._video, self._spans = video, spans

    def __iter__(self) -> Iterator[Frame]:
        for index, frame in enumerate(self._frames()):
            frame.index = index
            yield frame

    def _frames(self) -> Iterator[Frame]:
        frames = iter(self._video)
        for start_s, end_s in self._spans:
            if isinstance(self._video, VideoFile):
                frames = self._video.frames_from(max(start_s, 0))
            for frame in frames:
                if frame.time_s >= end_s:
                    break
                if frame.time_s >= start_s - ROUNDING_S:
                    yield frame
