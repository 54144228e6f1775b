"""Untrimmed videos with their actions: read from any format, and cached with their motion."""

from __future__ import annotations

import logging
import math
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
from ....evaluate.datasets.segments import (
    FOR_SCORING,
    FOR_TRAINING,
    Action,
    distinct,
    is_annotations,
    read_annotations,
)
from ....evaluate.datasets.videos import find_named_video
from ....models.segment_detector import Modality
from ....runtime.analyses.contract import Analysis
from ....runtime.analyses.segments.candidates import Doubles
from ....runtime.results import Image, Ints
from ...data.dataset import Dataset
from ...data.footage import open_video
from ...data.reading import read_path
from ...data.split import check_apart, held_out_origins
from ...frame_cache import TickCache

logger = logging.getLogger(__name__)

_PAST_THE_END = "%s ends at %.1f s, and its labels from %.1f s on are not used."
ActionsByVideo = dict[Path, list[Action]]
# Flow is stored in eighths of a pixel, which a byte holds up to 16 pixels a tick.
_FLOW_STEPS = 8
_MAX_THREADS = 4


@dataclass(frozen=True)
class AnnotatedSplit:
    """Whatever has no action in it is background."""

    labels: list[str]
    training: ActionsByVideo
    validation: ActionsByVideo


def read_videos(
    data: Sequence[Path], validation: Sequence[Path], folder: str | None, share: float, seed: int
) -> AnnotatedSplit:
    """Without `validation`, a `share` of the videos is held out."""
    names = Dataset()
    training = _read_all(data, folder, FOR_TRAINING, names)
    labels = list(names.labels)
    held_out = _read_all(validation, folder, FOR_SCORING, names)
    if new := names.labels[len(labels) :]:
        raise ActedgeError(
            f"The validation data has the label {new[0]!r}, but the training has not."
        )
    check_apart(training, held_out)
    if not validation:
        present = {
            str(path): {names.column(a.label) for a in each} for path, each in training.items()
        }
        chosen = sorted(map(Path, held_out_origins(present, share, seed)))
        held_out = {path: training.pop(path) for path in chosen}
    return AnnotatedSplit(labels, training, held_out)


def _read_all(
    paths: Sequence[Path], folder: str | None, usual: Sequence[str], names: Dataset
) -> ActionsByVideo:
    videos: ActionsByVideo = {}
    for path in paths:
        for video, actions in _read(path, folder, usual).items():
            named = [a._replace(label=names.labels[names.column(a.label)]) for a in actions]
            known = videos.setdefault(video.resolve(), [])
            known[:] = dict.fromkeys(known + named)
    for video, actions in videos.items():
        duration_s = open_video(video).duration_s or math.inf
        if late := [action.start_s for action in actions if action.start_s >= duration_s]:
            logger.warning(_PAST_THE_END, video, duration_s, min(late))
        actions[:] = [a for a in actions if a.start_s < duration_s and a.end_s > 0]
    return videos


def _read(path: Path, folder: str | None, usual: Sequence[str]) -> ActionsByVideo:
    name, _, subset = str(path).rpartition("#")
    if name and not path.exists() and is_annotations(Path(name)):
        return _read_benchmark(Path(name), subset, folder, usual)
    if is_annotations(path):
        return _read_benchmark(path, None, folder, usual)
    raw = read_path(path, None)
    if not raw.segments:
        raise ActedgeError(
            f"{path} does not say when actions happen. Give a .csv of file, start, end and label, "
            "ActivityNet's .json, or the folder of THUMOS14's annotations."
        )
    videos: ActionsByVideo = {}
    for each in raw.segments:
        action = Action(raw.labels[each.label], each.start_s, each.end_s)
        videos.setdefault(each.path, []).append(action)
    return videos


def _read_benchmark(
    path: Path, subset: str | None, folder: str | None, usual: Sequence[str]
) -> ActionsByVideo:
    annotated = read_annotations(path, subset, usual)
    folders = [Path(folder)] if folder else [path.parent / "videos", path.parent]
    files = {name: find_named_video(folders, name) for name in annotated}
    videos = {file: distinct(annotated[name]) for name, file in files.items() if file}
    missing = [name for name, file in files.items() if not file]
    if not any(videos.values()):
        raise ActedgeError(
            f"The videos of {path}, such as {missing[0]}, are not in {folders[0]}. "
            "Set segments.train.videos_folder."
        )
    if missing:
        # Every copy of ActivityNet lacks the videos that have since left the web.
        logger.warning(
            "%d of the %d videos of %s are missing and not used, such as %s.",
            *(len(missing), len(files), path, missing[0]),
        )
    return videos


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
    annotated: ActionsByVideo, analysis: Analysis, folder: Path, flow: bool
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
        logger.warning(_PAST_THE_END, path, edges_s[-1], seconds[~inside].min())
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
