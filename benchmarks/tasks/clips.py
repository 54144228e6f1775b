"""Generated scenes as H.264, with their people, and a way to play one without end."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from actedge.runtime.video import Frame, VideoFile, write_video
from actedge.scenes import Scene

from ..worker import Rounds

_SEED = 300_000  # Apart from the scenes that train and calibrate.


def write_clip(path: str, height: int, people: int, seconds: float, fps: float) -> Rounds:
    size_hw = (height, 2 * round(height * 8 / 9))
    scene = Scene(_SEED, duration_s=seconds, size_hw=size_hw, people=people)
    truths = [scene.truth(time_s) for time_s in scene.times(fps)]
    np.savez(
        truth_path(path),
        boxes_xyxy=np.stack([truth.boxes_xyxy for truth in truths]),
        labels=np.stack([truth.labels for truth in truths]),
    )
    write_video(path, map(scene.render, scene.times(fps)), fps)
    yield {}


def truth_path(clip: str) -> Path:
    return Path(clip).with_suffix(".npz")


class Looped:
    """A file that is decoded again and again, as one endless source."""

    frame_count = None

    def __init__(self, path: str, fps: float) -> None:
        self.name, self._file, self._fps = path, VideoFile(path), fps

    def __iter__(self) -> Iterator[Frame]:
        frames = (frame for _ in count() for frame in self._file)
        for index, frame in enumerate(frames):
            frame.index, frame.time_s = index, index / self._fps
            yield frame
