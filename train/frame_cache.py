"""Labelled videos, decoded once into small frames on disk, and read back as the runtime's clips."""

from __future__ import annotations

import hashlib
import logging
import math
import shutil
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from tqdm import tqdm

from ..common.cores import allowed_cores
from ..common.errors import ActedgeError
from ..common.files import replacing
from ..runtime.analyses.contract import Analysis, ticks_of
from ..runtime.preprocess.host import Resize, resize_frame
from ..runtime.results import Image, Ints
from ..runtime.streams.ticks import TickClock
from ..runtime.video import Frame, VideoFile
from .data.dataset import LabelledVideo
from .data.footage import open_video

logger = logging.getLogger(__name__)

EXACT_LIMIT_BYTES = 4 * 2**30
"""Material that would take more than this is stored as JPEG, and no longer pixel for pixel."""

_FORMAT = 1
_JPEG = (
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)
_JPEG_SHARE = 0.25
# Each thread holds a clip of full-size pictures, and its decoder has threads of its own.
_MAX_THREADS = 8
_ROUNDING = 1e-3

_Codec = Literal["raw", "jpeg"]


@dataclass(frozen=True)
class Sampling:
    """How the runtime turns a video into a network's input."""

    rate_hz: float
    reset_gap_s: float
    clip_frames: int
    size_hw: tuple[int, int]
    resize: Resize

    @property
    def span_s(self) -> float:
        return self.clip_frames / self.rate_hz


class ClipCache:
    """A clip for each usable keyframe of `videos`. Only an index is held in memory.

    `origins[i]` is the video and the keyframe with which clip `i` ends. Processes that open the
    same `folder` at once, and later runs, share its files.
    """

    def __init__(self, videos: Sequence[LabelledVideo], sampling: Sampling, folder: Path) -> None:
        self._sampling = sampling
        sizes = [_most_bytes(video, sampling) for video in videos]
        self._codec: _Codec = "raw" if sum(sizes) <= EXACT_LIMIT_BYTES else "jpeg"
        try:
            self._paths = [folder / f"{self._key(video)}.frames" for video in videos]
            folder.mkdir(parents=True, exist_ok=True)
            self._check_room(folder, sizes)
            with ThreadPoolExecutor(min(allowed_cores(), _MAX_THREADS)) as pool:
                done = pool.map(self._index, videos, self._paths)
                indices = list(tqdm(done, "Decoding", len(videos), unit="video", disable=None))
        except OSError as error:
            raise ActedgeError(f"Cannot store frames in {folder}: {error.strerror}.") from error
        rows = np.concatenate([_no_rows(sampling), *indices])
        owners = np.repeat(np.arange(len(videos)), [len(index) for index in indices])
        self.origins: Ints = np.column_stack([owners, rows[:, 0]])
        self._spans = rows[:, 1:].reshape(len(rows), sampling.clip_frames, 2)

    def __len__(self) -> int:
        return len(self.origins)

    def clip(self, index: int) -> Image:
        """RGB [frames, height, width, 3], oldest first."""
        clip = np.empty((self._sampling.clip_frames, *self._sampling.size_hw, 3), np.uint8)
        with self._paths[self.origins[index, 0]].open("rb") as file:
            for frame, (start, stop) in zip(clip, self._spans[index].tolist(), strict=True):
                file.seek(start)
                if self._codec == "raw":
                    file.readinto(frame.data)
                else:
                    coded = np.frombuffer(file.read(stop - start), np.uint8)
                    frame[:] = cv2.imdecode(coded, cv2.IMREAD_COLOR)[..., ::-1]  # type: ignore[index]
        return clip

    def _key(self, video: LabelledVideo) -> str:
        path = video.path.resolve()
        if not path.exists():
            raise ActedgeError(f"There is no file or folder at {video.path}.")
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        stamps = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
        times = [float(keyframe.time_s) for keyframe in video.keyframes]
        facts = (_FORMAT, str(path), stamps, video.fps, times, self._sampling, self._codec)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]

    def _check_room(self, folder: Path, sizes: Sequence[int]) -> None:
        needed = sum(
            size * (1 if self._codec == "raw" else _JPEG_SHARE)
            for size, path in zip(sizes, self._paths, strict=True)
            if not path.with_suffix(".npy").exists()
        )
        if needed > (free := shutil.disk_usage(folder).free):
            raise ActedgeError(
                f"The decoded frames need up to {needed / 1e9:.2f} GB, and {folder} has "
                f"{free / 1e9:.2f} GB free. Make room, or train into a folder on a larger disk."
            )

    def _index(self, video: LabelledVideo, path: Path) -> Ints:
        """A row a clip: its keyframe, then where each of its frames starts and stops in `path`."""
        index_path = path.with_suffix(".npy")
        with FileLock(path.with_suffix(".lock")):
            index = _read_index(index_path, path)
            if index is None:
                index_path.unlink(missing_ok=True)
                try:
                    index = self._decode(video, path)
                except BaseException:
                    path.unlink(missing_ok=True)
                    raise
                np.save(index_path, index)
        return index

    def _decode(self, video: LabelledVideo, path: Path) -> Ints:
        rows = [_no_rows(self._sampling)]
        spans: dict[int, tuple[int, int]] = {}
        with path.open("wb") as file:
            for keyframe, clip in _clips(video, self._sampling):
                if clip[-1].size_hw != video.size_hw:
                    raise ActedgeError(
                        f"{video.path} is {_shown(clip[-1].size_hw)}, but its labels are for "
                        f"{_shown(video.size_hw)}."
                    )
                for frame in clip:
                    if frame.index not in spans:
                        start = file.tell()
                        spans[frame.index] = (start, start + file.write(self._encoded(frame)))
                rows.append(np.array([[keyframe, *chain(*(spans[f.index] for f in clip))]]))
        return np.concatenate(rows)

    def _encoded(self, frame: Frame) -> bytes:
        image = resize_frame(frame.image, self._sampling.size_hw, self._sampling.resize)
        if self._codec == "raw":
            return image.tobytes()
        return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), _JPEG)[1].tobytes()


def _clips(video: LabelledVideo, sampling: Sampling) -> Iterator[tuple[int, list[Frame]]]:
    times = [keyframe.time_s for keyframe in video.keyframes]
    if times:
        source = open_video(video.path, video.fps)
        start_s = max(times[0] - sampling.span_s - sampling.reset_gap_s, 0)
        frames = source.frames_from(start_s) if isinstance(source, VideoFile) else source
        yield from clips_on_ticks(source.name, frames, times, sampling)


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


def _most_bytes(video: LabelledVideo, sampling: Sampling) -> int:
    """About what a video's frames take uncompressed; less if it has fewer frames than ticks."""
    times = [-1 / sampling.rate_hz, *(keyframe.time_s for keyframe in video.keyframes)]
    frames: float = np.minimum(np.diff(times) * sampling.rate_hz, sampling.clip_frames).sum()
    return math.ceil(frames) * math.prod(sampling.size_hw) * 3


def _read_index(index_path: Path, frames_path: Path) -> Ints | None:
    """None if either file is missing or was cut short."""
    try:
        index: Ints = np.load(index_path)
        return index if frames_path.stat().st_size == index[:, 1:].max(initial=0) else None
    except (FileNotFoundError, EOFError, ValueError):
        return None


def _no_rows(sampling: Sampling) -> Ints:
    return np.empty((0, 1 + 2 * sampling.clip_frames), np.int64)


def _shown(size_hw: tuple[int, int]) -> str:
    return f"{size_hw[1]}x{size_hw[0]}"


# Larger frames are stored as JPEG: ten seconds of 224x224 at 10 Hz would take 15 MB.
_MOST_EXACT_PIXELS = 128 * 128
_TICK_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95)
_INDEX = np.dtype([("time_s", "f8"), ("start", "i8"), ("bytes", "i8"), ("size_hw", "i4", 2)])


class TickCache:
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
            with ThreadPoolExecutor(min(allowed_cores(), _MAX_THREADS)) as pool:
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
                        image
                        if self._exact
                        else cv2.imencode(".jpg", image[..., ::-1], _TICK_JPEG)[1]
                    )
                    place = file.tell(), file.write(data.tobytes()), image.shape[:2]
                rows.append((time_s, *place))
        return np.array(rows, _INDEX)
