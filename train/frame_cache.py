"""Videos, decoded once into small frames on disk, and read back as clips or as single ticks."""

from __future__ import annotations

import hashlib
import io
import logging
import math
import shutil
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO, Generic, TypeAlias, TypeVar
from zipfile import BadZipFile

import cv2
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from tqdm import tqdm

from ..common.cores import allowed_cores
from ..common.errors import ActedgeError
from ..runtime.analyses.contract import Analysis, ticks_of
from ..runtime.preprocess.host import ResizeMethod, resize_frame
from ..runtime.results import Image, Ints
from ..runtime.streams.ticks import TickClock
from ..runtime.video import Frame, VideoFile
from .data.dataset import LabelledVideo
from .data.footage import open_video

logger = logging.getLogger(__name__)

EXACT_LIMIT_BYTES = 4 * 2**30
"""Clips that would take more than this are stored as JPEG, and no longer pixel for pixel."""

# Larger ticks are stored as JPEG: ten seconds of 224x224 at 10 Hz would take 15 MB.
_MOST_EXACT_PIXELS = 128 * 128
# By JPEG's sampling of colour, the share of their size that frames keep. None is no compression.
HALF_COLOUR = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
FULL_COLOUR = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
_SHARES = {None: 1, FULL_COLOUR: 0.25, HALF_COLOUR: 0.125}
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR)
# Each thread holds a clip of full-size pictures, and its decoder has threads of its own.
_MAX_THREADS = 8
_ROUNDING = 1e-3

_Video = TypeVar("_Video", Path, LabelledVideo)
# Stores an RGB frame, and returns its number in the video's file.
Write: TypeAlias = Callable[[Image], int]


class FrameCache(ABC, Generic[_Video]):
    """A file of frames for each video. Only `rows`, a subclass's record of them, is in memory.

    Processes that open the same `folder` at once, and later runs, share its files.
    """

    def __init__(self, videos: Sequence[_Video], folder: Path, jpeg: int | None) -> None:
        self._jpeg = jpeg
        try:
            self.paths = [folder / f"{self._key(video)}.frames" for video in videos]
            folder.mkdir(parents=True, exist_ok=True)
            self._check_room(videos, folder)
            with ThreadPoolExecutor(min(allowed_cores(), _MAX_THREADS)) as pool:
                done = pool.map(self._index, videos, self.paths)
                quiet = None if videos else True
                indices = list(tqdm(done, "Decoding", len(videos), unit="video", disable=quiet))
        except OSError as error:
            raise ActedgeError(f"Cannot store frames in {folder}: {error.strerror}.") from error
        self._places: list[Ints] = [places for places, _ in indices]
        self.rows: list[NDArray[np.float64]] = [rows for _, rows in indices]

    def read(self, video: int, numbers: Sequence[int] | NDArray[np.float64]) -> Image:
        """RGB [frames, height, width, 3]."""
        frames = []
        with self.paths[video].open("rb") as file:
            for start, count, *size_hw in self._places[video][np.array(numbers, int)].tolist():
                file.seek(start)
                data = np.frombuffer(file.read(count), np.uint8)
                if self._jpeg:
                    data = np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))[..., ::-1]
                frames.append(data.reshape(*size_hw, 3))
        return np.stack(frames)

    @abstractmethod
    def _decode(self, video: _Video, write: Write) -> Iterable[Sequence[float]]:
        """Write the video's frames, and give its `rows`."""

    @abstractmethod
    def _settings(self, video: _Video) -> object:
        """All that those depend on, besides the video's file."""

    @abstractmethod
    def _pixels(self, video: _Video) -> float:
        """About how many will be written, at most."""

    def _key(self, video: _Video) -> str:
        given = video if isinstance(video, Path) else video.path
        if not (path := given.resolve()).exists():
            raise ActedgeError(f"There is no file or folder at {given}.")
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        stamps = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
        facts = (str(path), stamps, self._settings(video), self._jpeg)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]

    def _check_room(self, videos: Sequence[_Video], folder: Path) -> None:
        pairs = zip(videos, self.paths, strict=True)
        new = (video for video, path in pairs if not path.with_suffix(".npz").exists())
        needed = 3 * sum(map(self._pixels, new)) * _SHARES[self._jpeg]
        if needed > (free := shutil.disk_usage(folder).free):
            raise ActedgeError(
                f"The decoded frames need up to {needed / 1e9:.2f} GB, and {folder} has "
                f"{free / 1e9:.2f} GB free. Make room, or train into a folder on a larger disk."
            )

    def _index(self, video: _Video, path: Path) -> tuple[Ints, NDArray[np.float64]]:
        """Each frame's start, bytes, height and width, and the rows. A cut file is made again."""
        index_path = path.with_suffix(".npz")
        with FileLock(path.with_suffix(".lock")):
            with suppress(FileNotFoundError, EOFError, ValueError, BadZipFile):
                index = np.load(io.BytesIO(index_path.read_bytes()))
                if path.stat().st_size == index["places"][:, 1].sum():
                    return index["places"], index["rows"]
            index_path.unlink(missing_ok=True)
            try:
                places, rows = self._store(video, path)
            except BaseException:
                path.unlink(missing_ok=True)
                raise
            np.savez(index_path, places=places, rows=rows)
            return places, rows

    def _store(self, video: _Video, path: Path) -> tuple[Ints, NDArray[np.float64]]:
        places: list[tuple[int, ...]] = []
        file: BinaryIO

        def write(image: Image) -> int:
            data = image
            if self._jpeg:
                data = cv2.imencode(".jpg", image[..., ::-1], (*_JPEG, self._jpeg))[1]
            places.append((file.tell(), file.write(data.tobytes()), *image.shape[:2]))
            return len(places) - 1

        with path.open("wb") as file:
            rows = np.array(list(self._decode(video, write)), np.float64)
        return np.array(places, np.int64).reshape(-1, 4), rows


class TickCache(FrameCache[Path]):
    """Every tick of an analysis. With `exact`, even large frames are not compressed."""

    def __init__(
        self, videos: Sequence[Path], analysis: Analysis, folder: Path, exact: bool = False
    ) -> None:
        self._analysis = analysis
        exact = exact or math.prod(analysis.framing.size_hw) <= _MOST_EXACT_PIXELS
        super().__init__(videos, folder, None if exact else HALF_COLOUR)
        self.times_s = [rows.reshape(-1, 2)[:, 0] for rows in self.rows]

    def frames(self, video: int, ticks: Iterable[int]) -> Image:
        """Scaled, but not yet cut."""
        return self.read(video, self.rows[video][list(ticks), 1])

    def framed(self, video: int, ticks: Iterable[int]) -> Image:
        """As the runtime cuts them."""
        return np.stack([self._analysis.framing(frame) for frame in self.frames(video, ticks)])

    def _decode(self, video: Path, write: Write) -> Iterator[Sequence[float]]:
        latest = None
        for time_s, frame in ticks_of(self._analysis, open_video(video)):
            if frame is not latest:
                latest, number = frame, write(self._analysis.framing.scaled(frame.image))
            yield time_s, number

    def _settings(self, video: Path) -> object:
        return self._analysis.rate_hz, self._analysis.framing

    def _pixels(self, video: Path) -> float:
        source = open_video(video)
        frames = min(
            (source.duration_s or 0) * self._analysis.rate_hz, source.frame_count or math.inf
        )
        return frames * self._analysis.framing.scaled(np.zeros(source.size_hw, np.uint8)).size


@dataclass(frozen=True)
class Sampling:
    """How the runtime turns a video into a network's input."""

    rate_hz: float
    reset_gap_s: float
    clip_frames: int
    size_hw: tuple[int, int]
    resize: ResizeMethod

    @property
    def span_s(self) -> float:
        return self.clip_frames / self.rate_hz


class ClipCache(FrameCache[LabelledVideo]):
    """A clip for each usable keyframe. `origins[i]` is the video and the keyframe of clip `i`."""

    def __init__(self, videos: Sequence[LabelledVideo], sampling: Sampling, folder: Path) -> None:
        self._sampling = sampling
        exact = 3 * sum(map(self._pixels, videos)) <= EXACT_LIMIT_BYTES
        super().__init__(videos, folder, None if exact else FULL_COLOUR)
        ends = [(v, row[0], n) for v, rows in enumerate(self.rows) for n, row in enumerate(rows)]
        self._ends = np.array(ends, np.int64).reshape(-1, 3)
        self.origins: Ints = self._ends[:, :2]

    def __len__(self) -> int:
        return len(self.origins)

    def clip(self, index: int) -> Image:
        """Oldest frame first."""
        video, _, row = self._ends[index]
        return self.read(video, self.rows[video][row, 1:])

    def _decode(self, video: LabelledVideo, write: Write) -> Iterator[Sequence[float]]:
        sampling, times = self._sampling, [keyframe.time_s for keyframe in video.keyframes]
        if not times:
            return
        source, numbers = open_video(video.path, video.fps), {}
        start_s = max(times[0] - sampling.span_s - sampling.reset_gap_s, 0)
        frames = source.frames_from(start_s) if isinstance(source, VideoFile) else source
        for keyframe, clip in clips_on_ticks(source.name, frames, times, sampling):
            if clip[-1].size_hw != video.size_hw:
                found, labelled = (f"{w}x{h}" for h, w in (clip[-1].size_hw, video.size_hw))
                raise ActedgeError(f"{video.path} is {found}, but its labels are for {labelled}.")
            for frame in clip:
                if frame.index not in numbers:
                    small = resize_frame(frame.image, sampling.size_hw, sampling.resize)
                    numbers[frame.index] = write(small)
            yield keyframe, *(numbers[frame.index] for frame in clip)

    def _settings(self, video: LabelledVideo) -> object:
        return video.fps, [float(keyframe.time_s) for keyframe in video.keyframes], self._sampling

    def _pixels(self, video: LabelledVideo) -> float:
        rate_hz, clip_frames = self._sampling.rate_hz, self._sampling.clip_frames
        times = [-1 / rate_hz, *(keyframe.time_s for keyframe in video.keyframes)]
        frames: float = np.minimum(np.diff(times) * rate_hz, clip_frames).sum()
        return math.ceil(frames) * math.prod(self._sampling.size_hw)


def clips_on_ticks(
    name: str, frames: Iterable[Frame], times_s: Sequence[float], sampling: Sampling
) -> Iterator[tuple[int, list[Frame]]]:
    """The index of each usable time, with the clip that the runtime holds at the frame nearest it.

    After a stretch without labels, the ticks start again one clip before the next time, so that
    they meet it. A frame with no tick is skipped, as by the runtime, if a clip ended less than a
    tick before it. Otherwise its labels are too rare to lose, and it replaces the nearest tick.
    """
    clock, length = TickClock(sampling.rate_hz, sampling.reset_gap_s), sampling.clip_frames
    history: deque[Frame] = deque(maxlen=length)
    waiting = deque(enumerate(times_s))
    previous_s, given_s = -1 / sampling.rate_hz, -math.inf
    for frame, following in pairwise(chain(frames, [None])):
        assert frame
        # Decoders disagree about the last frame of an old file, so its reach is a whole period.
        reach_s = (following.time_s - frame.time_s) / 2 if following else frame.time_s - previous_s
        previous_s, near = frame.time_s, []
        if frame.time_s + reach_s < waiting[0][1] - sampling.span_s:
            clock = TickClock(sampling.rate_hz, sampling.reset_gap_s)
            continue
        advance = clock.advance(frame.time_s, frame.size_hw)
        history.extend([frame] * (length if advance.fresh else min(advance.ticks, length)))
        while waiting and waiting[0][1] <= frame.time_s + reach_s * (1 + _ROUNDING):
            index, time_s = waiting.popleft()
            near.append((abs(time_s - frame.time_s), index))
        if near and (advance.ticks or (frame.time_s - given_s) * sampling.rate_hz > 1 - _ROUNDING):
            replaces_last = (frame.time_s - history[-1].time_s) * sampling.rate_hz < 0.5
            ticks = list(history)
            yield min(near)[1], [*(ticks[:-1] if replaces_last else ticks[1:]), frame]
            given_s = frame.time_s
        if not waiting:
            return
    logger.warning(
        "%s ends before its labels from %.2f s on, which are not used.", name, waiting[0][1]
    )
