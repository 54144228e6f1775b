"""Every tick of some videos, decoded once into small frames on disk."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from tqdm import tqdm

from ...common.errors import ActedgeError
from ...common.files import replacing
from ...runtime.analyses.contract import Analysis, ticks_of
from ...runtime.results import Image
from ..data.footage import open_video

# Larger frames are stored as JPEG: ten seconds of 224x224 at 10 Hz would take 15 MB.
_MOST_EXACT_PIXELS = 128 * 128
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95)
_MAX_THREADS = 8
_INDEX = np.dtype([("time_s", "f8"), ("start", "i8"), ("bytes", "i8"), ("size_hw", "i4", 2)])


class TickStore:
    """Only an index is held in memory. Processes that open the same `folder` share its files.

    With `exact`, even large frames are not compressed.
    """

    def __init__(
        self, videos: Sequence[Path], analysis: Analysis, folder: Path, exact: bool = False
    ) -> None:
        self._analysis = analysis
        self._exact = exact or np.prod(analysis.framing.size_hw) <= _MOST_EXACT_PIXELS
        ending = ".ticks" if self._exact else "-jpeg.ticks"
        try:
            self.paths = [folder / (self._key(video) + ending) for video in videos]
            folder.mkdir(parents=True, exist_ok=True)
            with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
                done = pool.map(self._index, videos, self.paths)
                self._indices = list(tqdm(done, "Decoding", len(videos), disable=None))
        except OSError as error:
            raise ActedgeError(f"Cannot store frames in {folder}: {error}.") from error
        self.times_s: list[NDArray[np.float64]] = [index["time_s"] for index in self._indices]

    def frames(self, video: int, ticks: Iterable[int]) -> Image:
        """RGB [ticks, height, width, 3], scaled but not yet cut."""
        frames = []
        with self.paths[video].open("rb") as file:
            for _, start, count, size_hw in self._indices[video][list(ticks)]:
                file.seek(start)
                data = np.frombuffer(file.read(count), np.uint8)
                frames.append(
                    data.reshape(*size_hw, 3)
                    if self._exact
                    else np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))[..., ::-1]
                )
        return np.stack(frames)

    def framed(self, video: int, ticks: Iterable[int]) -> Image:
        """The same, as the runtime cuts them."""
        return np.stack([self._analysis.framing(frame) for frame in self.frames(video, ticks)])

    def _key(self, video: Path) -> str:
        path = video.resolve()
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        stamps = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
        facts = (str(path), stamps, self._analysis.rate_hz, self._analysis.framing)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]

    def _index(self, video: Path, path: Path) -> NDArray[np.void]:
        index_path = path.with_suffix(".npy")
        with FileLock(path.with_suffix(".lock")):
            if not index_path.exists():
                index = self._decode(video, path)
                with replacing(index_path) as scratch:
                    np.save(scratch, index)
        return np.asarray(np.load(index_path))

    def _decode(self, video: Path, path: Path) -> NDArray[np.void]:
        rows, latest = [], None
        with path.open("wb") as file:
            for time_s, frame in ticks_of(self._analysis, open_video(video)):
                if frame is not latest:
                    latest, image = frame, self._analysis.framing.scaled(frame.image)
                    data = (
                        image if self._exact else cv2.imencode(".jpg", image[..., ::-1], _JPEG)[1]
                    )
                    place = file.tell(), file.write(data.tobytes()), image.shape[:2]
                rows.append((time_s, *place))
        return np.array(rows, _INDEX)
