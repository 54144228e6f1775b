"""A recipe's `[train]` table. What it leaves out, each stage chooses to suit the data."""

from __future__ import annotations

from typing import Annotated, Literal, TypeAlias

import msgspec

from ..runtime.settings import Fraction, Settings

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
    pass


class PoseTraining(StageTraining, frozen=True, kw_only=True):
    # Turn off for joints that are not COCO's 17, whose left and right are unknown.
    mirror: bool = True


class SkeletonTraining(StageTraining, frozen=True, kw_only=True):
    # Turn off where left and right are different classes.
    mirror: bool = True
    # From scratch only: each block's channels. By default, those of the recipe's checkpoint.
    widths: Annotated[list[_Width], msgspec.Meta(min_length=1)] | None = None


class Training(Settings, frozen=True, kw_only=True):
    from_scratch: bool = False
    validation_share: Annotated[float, msgspec.Meta(ge=0, le=0.5)] = 0.2
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    mixed_precision: Literal["auto", "no", "fp16", "bf16"] = "auto"
    workers: Annotated[int, msgspec.Meta(ge=0, le=256)] | None = None
    detector: DetectorTraining = DetectorTraining()
    pose: PoseTraining = PoseTraining()
    skeleton: SkeletonTraining = SkeletonTraining()
