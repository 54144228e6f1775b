"""A video's ticks, decoded once into small frames on disk, and the motion between them."""

from __future__ import annotations

import hashlib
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

from ....evaluate.segment_map import Action
from ....models.segment_detector import Modality
from ....runtime.analyses.contract import Analysis
from ....runtime.analyses.sampling import ticks_of
from ....runtime.analyses.segments.candidates import Doubles
from ....runtime.errors import ActedgeError
from ....runtime.files import replacing
from ....runtime.results import Image, Ints
from ...data.footage import open_video
from .videos import Videos

logger = logging.getLogger(__name__)

# Flow is stored in eighths of a pixel, which a byte holds up to 16 pixels a tick.
_FLOW_STEPS = 8
_MAX_THREADS = 4


@dataclass(frozen=True)
class Reel:
    """Holds no pixels, and so goes cheaply to a worker process."""

    stem: Path
    ticks: int
    size_hw: tuple[int, int]
    bounds: Doubles  # [actions, 2], in ticks
    labels: Ints

    def read(self, modality: Modality, start: int, stop: int) -> NDArray[Any]:
        """[ticks, height, width, channels]. Past the end, the last frame stands still."""
        ticks = np.arange(start, stop)
        now, before = (each.clip(0, self.ticks - 1) for each in (ticks, ticks - 1))
        if modality == "flow":
            return np.asarray(
                self._open(".flow", np.int8)[now] * (now > before)[:, None, None, None]
            )
        frames = self._open(".rgb", np.uint8)
        if modality == "gradient":
            return np.asarray(np.subtract(frames[now], frames[before], dtype=np.int16))
        return np.asarray(frames[now])

    def _open(self, suffix: str, dtype: type) -> NDArray[Any]:
        pixels: NDArray[Any] = np.memmap(self.stem.with_suffix(suffix), dtype, "r")
        return pixels.reshape(self.ticks, *self.size_hw, -1)


def store_reels(videos: Videos, analysis: Analysis, folder: Path, flow: bool) -> list[Reel]:
    """Processes that use the same `folder` at once, and later runs, share its files."""

    def store(path: Path) -> Reel:
        return _store(path, videos[path], analysis, folder, flow)

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(_MAX_THREADS) as pool:
            done = pool.map(store, videos)
            return list(tqdm(done, "Decoding", len(videos), unit="video", disable=None))
    except OSError as error:
        raise ActedgeError(f"Cannot store frames in {folder}: {error.strerror}.") from error


def _store(
    path: Path, actions: Sequence[Action], analysis: Analysis, folder: Path, flow: bool
) -> Reel:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    stamps = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    facts = ascii((stamps, float(analysis.rate_hz), analysis.framing))
    stem = folder / hashlib.sha256(facts.encode()).hexdigest()[:32]
    with FileLock(stem.with_suffix(".lock")):
        if not stem.with_suffix(".npz").exists():
            _decode(path, analysis, stem)
        with np.load(stem.with_suffix(".npz")) as index:
            times_s, (height, width) = index["times_s"], index["size_hw"].tolist()
        bounds, labels = _on_ticks(path, actions, times_s, analysis)
        reel = Reel(stem, len(times_s), (height, width), bounds, labels)
        if flow and not stem.with_suffix(".flow").exists():
            with replacing(stem.with_suffix(".flow")) as scratch, scratch.open("wb") as file:
                file.writelines(field.tobytes() for field in _flow_fields(reel))
    return reel


def _decode(path: Path, analysis: Analysis, stem: Path) -> None:
    times_s: list[float] = []
    size_hw = None
    with replacing(stem.with_suffix(".rgb")) as scratch, scratch.open("wb") as file:
        for time_s, frame in ticks_of(analysis, open_video(path)):
            image = analysis.framing.scaled(frame.image)
            size_hw = size_hw or image.shape[:2]
            # A recording may change its shape on the way.
            file.write(cv2.resize(image, size_hw[::-1]).tobytes())
            times_s.append(time_s)
    with replacing(stem.with_suffix(".npz")) as scratch:
        np.savez(scratch, times_s=np.maximum.accumulate(times_s), size_hw=np.array(size_hw))


def _on_ticks(
    path: Path, actions: Sequence[Action], times_s: Doubles, analysis: Analysis
) -> tuple[Doubles, Ints]:
    edges_s = np.append(times_s, times_s[-1] + 1 / analysis.rate_hz)
    seconds = np.reshape([action[1:3] for action in actions], (-1, 2))
    bounds = np.asarray(np.interp(seconds, edges_s, np.arange(len(edges_s))))
    labels = np.array([analysis.labels.index(action.label) for action in actions], np.int64)
    inside = bounds[:, 0] < bounds[:, 1]
    if not inside.all():
        logger.warning(
            "%s ends at %.1f s, and its labels from %.1f s on are not used.",
            *(path, edges_s[-1], seconds[~inside].min()),
        )
    return bounds[inside], labels[inside]


def _flow_fields(reel: Reel) -> Iterator[NDArray[np.int8]]:
    """Farnebäck's flow from the tick before to each tick."""

    def grey(tick: int) -> Image:
        return np.asarray(cv2.cvtColor(reel.read("rgb", tick, tick + 1)[0], cv2.COLOR_RGB2GRAY))

    yield np.zeros((*reel.size_hw, 2), np.int8)
    field = np.empty((*reel.size_hw, 2), np.float32)
    for before, now in pairwise(map(grey, range(reel.ticks))):
        cv2.calcOpticalFlowFarneback(before, now, field, 0.5, 3, 9, 3, 5, 1.1, 0)
        yield np.rint(field * _FLOW_STEPS).clip(-127, 127).astype(np.int8)
