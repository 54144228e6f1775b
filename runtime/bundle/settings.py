"""The settings that a recipe states and a bundle carries unchanged to the device."""

from __future__ import annotations

from typing import Annotated, TypeAlias

import msgspec

from ..people.skeleton.features import Convention, InputStream
from ..people.skeleton.layouts import Layout
from ..preprocess.host import ResizeMethod

MAX_PEOPLE = 64

Fraction: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1)]
Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=600)]
Rate: TypeAlias = Annotated[float, msgspec.Meta(ge=1, le=240)]
Side: TypeAlias = Annotated[int, msgspec.Meta(ge=16, le=2048)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A mistyped key is an error, never a silent default."""


class DetectorSettings(Settings, frozen=True, kw_only=True):
    resize: ResizeMethod = "bicubic"
    # A detection needs `threshold` to start a track, and only `keep_threshold` to continue one.
    threshold: Fraction = 0.4
    keep_threshold: Fraction = 0.2
    nms_iou: Fraction = 0.5
    max_people: Annotated[int, msgspec.Meta(ge=1, le=MAX_PEOPLE)] = 32


class PoseSettings(Settings, frozen=True, kw_only=True):
    padding: Annotated[float, msgspec.Meta(ge=0.5, le=4)] = 1.25


class SkeletonSettings(Settings, frozen=True, kw_only=True):
    frames: Annotated[int, msgspec.Meta(ge=2, le=1000)] = 100
    # The history that is sampled into `frames`; by default one tick a frame.
    window_s: Seconds | None = None
    stride_s: Seconds = 0.25
    # The next three stand in for the background class that NTU RGB+D lacks.
    min_window_s: Seconds = 1.0
    min_motion: Fraction = 0.03
    min_score: Fraction = 0.5
    # The skeleton's share of a fused score.
    weight: Fraction = 0.5
    label_map: dict[str, str] = {}
    allow: list[str] | None = None
    pair_labels: list[str] = []

    def window_ticks(self, rate_hz: float) -> tuple[int, int]:
        """The shortest and the longest window that the network is asked about."""
        longest = max(2, round(self.window_s * rate_hz)) if self.window_s else self.frames
        return min(round(self.min_window_s * rate_hz), longest), longest


class SkeletonInput(Settings, frozen=True, kw_only=True):
    """How keypoints become the skeleton network's input."""

    convention: Convention
    layout: Layout
    streams: list[InputStream]


class TrackingSettings(Settings, frozen=True, kw_only=True):
    max_gap_s: Seconds = 1.0
    min_iou: Fraction = 0.2
    # A longer pause between two frames starts the source afresh.
    reset_gap_s: Annotated[float, msgspec.Meta(gt=0, le=60)] = 2.0


class Budget(Settings, frozen=True, kw_only=True):
    """The least agreement with FP32 that an export or `verify` accepts."""

    people_matched: Fraction = 0.99
    keypoint_oks: Fraction = 0.98
    labels_unchanged: Fraction = 0.99
