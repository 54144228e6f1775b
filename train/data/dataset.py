"""Labelled data, whatever format it came in. Coordinates are pixels as a player shows them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...evaluate.datasets.rows import label_key, tidy_label
from ...runtime.results import Floats, Ints


@dataclass(frozen=True)
class Keyframe:
    """The N people at one moment of a video. With none, it says that nobody is there."""

    time_s: float
    boxes_xyxy: Floats  # [N, 4]
    actions: NDArray[np.bool_]  # [N, labels]
    # [N, joints, 3] as x, y and a score that is 0 where unknown. There may be no joints.
    keypoints: Floats
    # [N], False for someone whose actions nobody labelled, such as a bystander. Their box is
    # right, and their row of `actions` means nothing. None where everyone's are known.
    actions_known: NDArray[np.bool_] | None = None
    # [N], who is who from one keyframe to the next, where the file says.
    tracks: Ints | None = None


@dataclass(frozen=True)
class LabelledVideo:
    """A video, a folder of frames or one photograph: anything that `find_sources` opens."""

    path: Path
    size_hw: tuple[int, int]
    keyframes: list[Keyframe]  # In order of time. Nothing is known of the frames between.
    # The rate of a folder of frames, which has no timestamps of its own.
    fps: float | None = None
    # A network, not a person, drew the boxes and joints.
    model_labelled: bool = False

    @property
    def has_joints(self) -> bool:
        return any(key.keypoints[..., 2].any() for key in self.keyframes)


@dataclass(frozen=True)
class SkeletonClip:
    """One action from start to end."""

    keypoints: Floats  # [people, frames, joints, 3], as `Pipeline.classify_skeletons` takes them
    frame_hw: tuple[int, int]
    label: int
    # Clips of one origin, such as a video, stay on one side of a split.
    origin: str
    # None where the file does not say.
    rate_hz: float | None = None
    model_labelled: bool = False


@dataclass(frozen=True)
class LabelledSegment:
    """A stretch of video with a label, and no word of where anyone is."""

    path: Path
    label: int
    # For messages: the file and line that gave it.
    where: str
    start_s: float = 0.0
    end_s: float = math.inf
    # "left", "right" or "all"; otherwise the main person.
    who: str = ""


@dataclass
class Dataset:
    """A format's reader fills one in, and labelling turns its `segments` into videos and clips."""

    labels: list[str] = field(default_factory=list)
    videos: list[LabelledVideo] = field(default_factory=list)
    clips: list[SkeletonClip] = field(default_factory=list)
    # What was labelled but could not be used: a line each, with where and why.
    skipped: list[str] = field(default_factory=list)
    # Labels that the files gave to something which is no longer here, or may not be.
    given_labels: frozenset[int] = frozenset()
    segments: list[LabelledSegment] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._columns = {label_key(label): column for column, label in enumerate(self.labels)}

    def column(self, label: str) -> int:
        """The place of `label`, which is added if it is new. Case makes no difference."""
        if label_key(label) not in self._columns:
            self._columns[label_key(label)] = len(self.labels)
            self.labels.append(tidy_label(label))
        return self._columns[label_key(label)]

    def knows(self, label: str) -> bool:
        return label_key(label) in self._columns

    def with_all(self, others: Sequence[Dataset]) -> Dataset:
        """Take in what the others hold, with their labels matched by name."""
        places = [[self.column(label) for label in other.labels] for other in others]
        for other, columns in zip(others, places, strict=True):
            self.videos += [self._with_columns(video, columns) for video in other.videos]
            self.clips += [replace(clip, label=columns[clip.label]) for clip in other.clips]
            self.segments += [replace(each, label=columns[each.label]) for each in other.segments]
            self.skipped += other.skipped
            self.given_labels |= {columns[label] for label in other.given_labels}
        return self

    def used_labels(self) -> frozenset[int]:
        """Those that something has. A data set's list of names may hold more."""
        actions = (key.actions for video in self.videos for key in video.keyframes)
        drawn = {label for each in actions for label in np.nonzero(each)[1].tolist()}
        named = {clip.label for clip in self.clips} | {each.label for each in self.segments}
        return frozenset(drawn | named | self.given_labels)

    def origins(self) -> set[str]:
        paths = [video.path for video in self.videos] + [each.path for each in self.segments]
        return {clip.origin for clip in self.clips} | set(map(str, paths))

    def _with_columns(self, video: LabelledVideo, columns: list[int]) -> LabelledVideo:
        if columns == list(range(len(self.labels))):
            return video
        moves = np.eye(len(self.labels), dtype=bool)[columns]
        keyframes = [replace(each, actions=each.actions @ moves) for each in video.keyframes]
        return replace(video, keyframes=keyframes)
