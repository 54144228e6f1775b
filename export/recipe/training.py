"""A recipe's `[train]` table. What it leaves out, each stage chooses to suit the data."""

from __future__ import annotations

from typing import Annotated, Literal, TypeAlias

import msgspec

from ...runtime.bundle.settings import Fraction, Settings

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1)]
_Width: TypeAlias = Annotated[int, msgspec.Meta(ge=4, le=1024)]


class StageTraining(Settings, frozen=True, kw_only=True):
    """Replaces the same keys of the stage's own schedule."""

    steps: Count | None = None
    batch: Annotated[int, msgspec.Meta(ge=2)] | None = None
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    optimiser: Literal["muon", "adamw"] | None = None
    weight_decay: Fraction | None = None


class DetectorTraining(StageTraining, frozen=True, kw_only=True):
    # From scratch only. By default, that of the recipe's checkpoint.
    architecture: Literal["yowo", "nano", "tiny", "medium", "large"] | None = None
    # A video classifier's checkpoint, with the tensor names of the 3D backbone.
    backbone_3d_weights: str | None = None
    freeze: list[Literal["2d", "3d"]] = []
    # Turn off where left and right are different classes.
    mirror: bool | None = None
    jitter: Annotated[float, msgspec.Meta(ge=0, le=0.4)] = 0.2
    colour: Annotated[float, msgspec.Meta(ge=0, le=2)] = 1.0
    # The original YOWO only. By default, the recipe's anchors and exclusive labels stay where they
    # suit the data.
    fit_anchors: bool | None = None
    exclusive: list[str] | None = None
    # A folder that keeps the decoded frames for later runs.
    frame_store: str | None = None


class PoseTraining(StageTraining, frozen=True, kw_only=True):
    # From scratch only.
    size: Literal["t", "s", "m", "l"] = "t"
    # The largest turn of a crop, either way.
    rotation_degrees: Annotated[float, msgspec.Meta(ge=0, le=180)] = 60


class SkeletonTraining(StageTraining, frozen=True, kw_only=True):
    # By default on, unless a label speaks of left, right or clockwise.
    mirror: bool | None = None
    # From scratch only: each block's channels.
    widths: Annotated[tuple[_Width, ...], msgspec.Meta(min_length=1)] = (32, 32, 64, 64)


class Training(Settings, frozen=True, kw_only=True):
    from_scratch: bool = False
    validation_share: Annotated[float, msgspec.Meta(ge=0, le=0.5)] = 0.2
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    mixed_precision: Literal["auto", "no", "fp16", "bf16"] = "auto"
    workers: Annotated[int, msgspec.Meta(ge=0, le=256)] | None = None
    detector: DetectorTraining = DetectorTraining()
    pose: PoseTraining = PoseTraining()
    skeleton: SkeletonTraining = SkeletonTraining()
