"""Labelled material, whatever format it came in. Coordinates are pixels as a player shows them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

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
class Material:
    labels: list[str]
    videos: list[LabelledVideo] = field(default_factory=list)
    clips: list[SkeletonClip] = field(default_factory=list)
    # What was labelled but could not be used: a line each, with where and why.
    skipped: list[str] = field(default_factory=list)
    # The labels that the files gave to something, whether or not it could be used.
    given_labels: frozenset[int] = frozenset()
