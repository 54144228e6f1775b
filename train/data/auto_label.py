"""Running a bundle over the labelled parts of a video, once: what it saw is kept."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...common.files import replacing
from ...runtime.pipeline import Pipeline
from ...runtime.results import Floats, People
from ...runtime.streams.ticks import TickClock
from .footage import ROUNDING_S, Excerpts, Interval, Video, joined
from .pseudo_labels import PseudoLabels


@dataclass(frozen=True)
class BoxTrack:
    """Where one person is known to be. Between two boxes they move evenly."""

    span: Interval
    times_s: NDArray[np.float64]
    boxes_xyxy: Floats

    def box_at(self, time_s: float) -> list[float]:
        after = int(np.searchsorted(self.times_s, time_s))
        near = slice(max(after - 1, 0), after + 1)
        return [np.interp(time_s, self.times_s[near], side) for side in self.boxes_xyxy[near].T]


class AutoLabeller:
    def __init__(self, pipeline: Pipeline, cache: Path | None) -> None:
        self._pipeline, self._cache = pipeline, cache
        self.manifest = pipeline.bundle.manifest

    def find_people(self, video: Video, spans: Sequence[Interval]) -> PseudoLabels:
        # A clip detector needs the frames before a span to be sure of its first.
        detector = self.manifest.models.get("detector")
        lead_s = (detector.clip_frames if detector else 0) / self.manifest.rate_hz
        excerpts = self._joined((start_s - lead_s, end_s) for start_s, end_s in spans)

        def detect() -> Iterable[tuple[float, People]]:
            clock = self._clock()
            for result in self._pipeline.run(Excerpts(video, excerpts)):
                # A frame between ticks only repeats the last one's people.
                if result.is_frame and clock.advance(result.time_s, result.size_hw).ticks:
                    yield result.time_s, result.people

        return self._remembered(video, excerpts, detect)

    def find_joints(self, video: Video, boxed: Sequence[BoxTrack]) -> PseudoLabels:
        """A person's track is the place of their boxes in `boxed`."""
        starts_s, ends_s = np.array([each.span for each in boxed]).T

        def detect() -> Iterable[tuple[float, People]]:
            clock = self._clock()
            for frame in Excerpts(video, self._joined(each.span for each in boxed)):
                time_s = frame.time_s
                tracks = np.flatnonzero((starts_s <= time_s + ROUNDING_S) & (time_s < ends_s))
                if clock.advance(time_s, frame.size_hw).ticks and len(tracks):
                    boxes = np.array([boxed[t].box_at(time_s) for t in tracks.tolist()], "f4")
                    joints = self._pipeline.estimate_pose(frame.image, boxes)
                    sure = np.ones(len(tracks), np.float32)
                    yield time_s, People(tracks, boxes, sure, joints, boxes[:, :0], ())

        given = [(t.span, t.times_s.tolist(), t.boxes_xyxy.tolist()) for t in boxed]
        return self._remembered(video, given, detect)

    def _clock(self) -> TickClock:
        return TickClock(self.manifest.rate_hz, self.manifest.tracking.reset_gap_s)

    def _joined(self, spans: Iterable[Interval]) -> list[Interval]:
        """The chain starts afresh after any gap that is left."""
        return joined(spans, self.manifest.tracking.reset_gap_s)

    def _remembered(
        self, video: Video, question: Any, detect: Callable[[], Iterable[tuple[float, People]]]
    ) -> PseudoLabels:
        if self._cache is None:
            return self._as_arrays(list(detect()))
        path = Path(video.name).resolve()
        files = [(f.stat().st_size, f.stat().st_mtime_ns) for f in [path, *sorted(path.glob("*"))]]
        key = repr((str(path), files, question)).encode() + msgspec.json.encode(self.manifest)
        stored = self._cache / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"
        if not stored.exists():
            seen = self._as_arrays(list(detect()))
            with replacing(stored) as scratch:
                np.savez(scratch, **vars(seen))
        with np.load(stored) as arrays:
            return PseudoLabels(**arrays)

    def _as_arrays(self, ticks: list[tuple[float, People]]) -> PseudoLabels:
        people = [each for _, each in ticks]
        joints = self.manifest.pose.joints if self.manifest.pose else 0
        return PseudoLabels(
            np.array([time_s for time_s, _ in ticks], np.float64),
            np.repeat(np.arange(len(people)), np.array([len(each) for each in people], np.int64)),
            np.concatenate([np.empty(0, np.int64), *(each.tracks for each in people)]),
            np.concatenate([np.empty((0, 4), np.float32), *(each.boxes_xyxy for each in people)]),
            np.concatenate([np.empty(0, np.float32), *(each.scores for each in people)]),
            np.concatenate([np.empty((0, joints, 3), np.float32), *(p.keypoints for p in people)]),
        )
