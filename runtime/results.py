"""What the chain produces. Coordinates are pixels of the frame as a player shows it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int64]
Image: TypeAlias = NDArray[np.uint8]


class Picture(Protocol):
    @property
    def image(self) -> Image: ...


@dataclass(frozen=True)
class People:
    """The N people of one frame, as parallel arrays. It is valid when empty."""

    tracks: Ints  # [N]
    boxes_xyxy: Floats  # [N, 4]
    scores: Floats  # [N]
    keypoints: Floats  # [N, joints, 3] as x, y, score; no joints without a pose stage
    actions: Floats  # [N, labels] in the order of `labels`
    labels: tuple[str, ...]

    def __post_init__(self) -> None:
        count = len(self.tracks)
        if (
            self.boxes_xyxy.shape != (count, 4)
            or self.scores.shape != (count,)
            or self.keypoints.shape[:1] != (count,)
            or self.actions.shape != (count, len(self.labels))
        ):
            raise ValueError(f"the arrays do not all describe {count} people")

    def __len__(self) -> int:
        return len(self.tracks)

    @classmethod
    def nobody(cls, labels: tuple[str, ...]) -> People:
        shapes = (0, 4), (0,), (0, 0, 3), (0, len(labels))
        boxes, scores, keypoints, actions = (np.empty(shape, np.float32) for shape in shapes)
        return cls(np.empty(0, np.int64), boxes, scores, keypoints, actions, labels)


@dataclass(frozen=True)
class Tube:
    """One person doing one thing, from `start_frame` to `end_frame` included."""

    source: str
    track: int
    label: str
    score: float
    start_frame: int
    end_frame: int
    start_s: float
    end_s: float
    boxes_xyxy: Floats  # one row a frame
    # A live source's long tubes come in pieces. This is set on all but the last.
    continues: bool = False


@dataclass(frozen=True)
class Segment:
    """What an analysis found in the whole picture. A boundary ends where it starts."""

    source: str
    stage: str
    label: str
    score: float
    start_frame: int
    end_frame: int
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Event:
    """A `start`, an `end` or a `boundary`, or a live source going `offline` or `online`."""

    type: str
    source: str
    time_s: float
    track: int | None = None
    label: str | None = None
    score: float | None = None
    # The name of the rule that raised it, and the zone that the person was in.
    rule: str | None = None
    zone: str | None = None
    # Why a source is offline.
    reason: str | None = None
    # `time_s` by the clock, for a live source.
    unix_s: float | None = None
    # The analysis that raised it. Such an event has no track.
    stage: str | None = None


@dataclass(frozen=True)
class FrameResult:
    """One decoded frame: who is in it, and the tubes and events that became final with it."""

    source: str
    frame: int
    time_s: float
    size_hw: tuple[int, int]
    people: People
    tubes: list[Tube] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    # Decoding to linked result, without the time spent waiting in the read-ahead queue.
    latency_ms: float = 0.0
    picture: Picture | None = None
    # When a live source's frame arrived, by the clock, and how many were dropped before it.
    unix_s: float | None = None
    dropped: int = 0
    # False for a notice, with only tubes and events: its source went offline or was stopped.
    is_frame: bool = True
    # Nothing more will come from this source.
    is_last: bool = False
    segments: list[Segment] = field(default_factory=list)
    # People who are in the picture but not in `people`, since there are more than `max_people`.
    left_out: int = 0
    # The source's frames are too far apart to show actions. Presence is still right.
    too_slow: bool = False

    @property
    def image(self) -> Image | None:
        """The frame in RGB, converted on first use. Keypoint files have none."""
        return None if self.picture is None else self.picture.image
