"""A stored video with its actions, and the motion between its ticks."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from tqdm import tqdm

from ....common.errors import ActedgeError
from ....common.files import replacing
from ....evaluate.datasets.segments import Action
from ....models.segment_detector import Modality
from ....runtime.analyses.contract import Analysis
from ....runtime.analyses.segments.candidates import Doubles
from ....runtime.results import Image, Ints
from ...frame_cache import TickCache
from .annotations import PAST_THE_END, Videos

logger = logging.getLogger(__name__)

# Flow is stored in eighths of a pixel, which a byte holds up to 16 pixels a tick.
_FLOW_STEPS = 8
_MAX_THREADS = 4


@dataclass(frozen=True)
class ActionVideo:
    """Holds no pixels, and so goes cheaply to a worker process."""

    cache: TickCache
    number: int  # In the cache.
    ticks: int
    size_hw: tuple[int, int]
    bounds: Doubles  # [actions, 2], in ticks
    labels: Ints

    def read(self, modality: Modality, start: int, stop: int) -> NDArray[Any]:
        """[ticks, height, width, channels]. Past the end, the last frame stands still."""
        ticks = np.arange(start, stop)
        now, before = (each.clip(0, self.ticks - 1) for each in (ticks, ticks - 1))
        if modality == "flow":
            flow = np.memmap(self.flow_path, np.int8, "r").reshape(self.ticks, *self.size_hw, 2)
            return np.asarray(flow[now] * (now > before)[:, None, None, None])
        if modality == "gradient":
            frames = self.cache.frames(self.number, [before[0], *now])
            return np.asarray(np.subtract(frames[1:], frames[:-1], dtype=np.int16))
        return self.cache.frames(self.number, now)

    @property
    def flow_path(self) -> Path:
        return self.cache.paths[self.number].with_suffix(".flow")


def cache_videos(
    annotated: Videos, analysis: Analysis, folder: Path, flow: bool
) -> list[ActionVideo]:
    """Processes that use the same `folder` at once, and later runs, share its files."""
    # JPEG's errors would look like motion.
    cache, videos = TickCache(list(annotated), analysis, folder, exact=True), []
    for number, (path, actions) in enumerate(annotated.items()):
        times_s, (_, height, width, _) = cache.times_s[number], cache.frames(number, [0]).shape
        on_ticks = _on_ticks(path, actions, times_s, analysis)
        videos.append(ActionVideo(cache, number, len(times_s), (height, width), *on_ticks))
    if flow:
        try:
            with ThreadPoolExecutor(_MAX_THREADS) as pool:
                list(tqdm(pool.map(_store_flow, videos), "Optical flow", len(videos), disable=None))
        except OSError as error:
            raise ActedgeError(f"Cannot store flow in {folder}: {error.strerror}.") from error
    return videos


def _store_flow(video: ActionVideo) -> None:
    with FileLock(video.flow_path.with_suffix(".lock")):
        if not video.flow_path.exists():
            with replacing(video.flow_path) as scratch, scratch.open("wb") as file:
                file.writelines(field.tobytes() for field in _flow_fields(video))


def _on_ticks(
    path: Path, actions: Sequence[Action], times_s: Doubles, analysis: Analysis
) -> tuple[Doubles, Ints]:
    edges_s = np.append(times_s, times_s[-1] + 1 / analysis.rate_hz)
    seconds = np.reshape([action[1:3] for action in actions], (-1, 2))
    bounds = np.asarray(np.interp(seconds, edges_s, np.arange(len(edges_s))))
    labels = np.array([analysis.labels.index(action.label) for action in actions], np.int64)
    inside = bounds[:, 0] < bounds[:, 1]
    if not inside.all():
        logger.warning(PAST_THE_END, path, edges_s[-1], seconds[~inside].min())
    return bounds[inside], labels[inside]


def _flow_fields(video: ActionVideo) -> Iterator[NDArray[np.int8]]:
    """Farnebäck's flow from the tick before to each tick."""

    def grey(tick: int) -> Image:
        return np.asarray(cv2.cvtColor(video.read("rgb", tick, tick + 1)[0], cv2.COLOR_RGB2GRAY))

    yield np.zeros((*video.size_hw, 2), np.int8)
    field = np.empty((*video.size_hw, 2), np.float32)
    for before, now in pairwise(map(grey, range(video.ticks))):
        cv2.calcOpticalFlowFarneback(before, now, field, 0.5, 3, 9, 3, 5, 1.1, 0)
        yield np.rint(field * _FLOW_STEPS).clip(-127, 127).astype(np.int8)
