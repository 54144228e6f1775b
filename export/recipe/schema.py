"""The schema of a recipe: which networks, from which files, read in which way."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from ...calib.int8.ranges import Method
from ...models.yowo_variants import Branches
from ...runtime.analyses import analysers
from ...runtime.bundle.manifest import BankClips
from ...runtime.bundle.settings import (
    Budget,
    DetectorSettings,
    Fraction,
    PoseSettings,
    Rate,
    Settings,
    Side,
    SkeletonSettings,
    TrackingSettings,
)
from ...runtime.linking import LinkSettings
from ...runtime.people.skeleton.features import Convention, InputStream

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


PrecisionChoice: TypeAlias = Literal["auto", "fp32", "fp16", "int8"]

# A list, the name of a built-in list, or a text file with one label a line.
Labels: TypeAlias = list[str] | str
_Positive: TypeAlias = Annotated[float, msgspec.Meta(gt=0)]


class Normalisation(Settings, frozen=True, kw_only=True):
    """What is done to 0..255 pixels before the network: (pixel - mean) / std, in this order."""

    channels: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[_Positive, _Positive, _Positive] = (1, 1, 1)


IMAGENET = Normalisation(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))


class DetectorRecipe(DetectorSettings, frozen=True, kw_only=True):
    weights: str
    licence: str | None = None
    precision: PrecisionChoice | None = None
    # How to read an ONNX file's output. Checkpoints are recognised by their tensors.
    convention: Literal["yolox"] | None = None
    input: Normalisation | None = None
    size_hw: tuple[Side, Side] | None = None
    clip_frames: Annotated[int, msgspec.Meta(ge=1, le=64)] = 16
    labels: Labels | None = None
    multi_label: bool = False
    # The original YOWO only: box priors in cells, and how many leading labels exclude each other.
    anchors: list[tuple[_Positive, _Positive]] | None = None
    exclusive_labels: Annotated[int, msgspec.Meta(ge=0)] = 0
    # Its ablations, and the 3D backbone to train it with. None is what the checkpoint has.
    branches: Branches | None = None
    attention: bool = True
    backbone_3d: str | None = None
    # The long-term feature bank, and how many clips it averages.
    feature_bank: bool = False
    bank_clips: BankClips = 8


class PoseRecipe(PoseSettings, frozen=True, kw_only=True):
    weights: str
    licence: str | None = None
    precision: PrecisionChoice | None = None
    convention: Literal["simcc", "heatmap", "heatmap_udp", "xy", "yx"] | None = None
    input: Normalisation | None = None
    size_hw: tuple[Side, Side] | None = None
    # The units of the "xy" and "yx" conventions.
    units: Literal["fraction", "pixel"] = "fraction"


class SkeletonRecipe(SkeletonSettings, frozen=True, kw_only=True):
    weights: Annotated[dict[InputStream, str], msgspec.Meta(min_length=1)]
    licence: str | None = None
    precision: PrecisionChoice | None = None
    # By default, that of the code base which wrote the checkpoint.
    convention: Convention | None = None
    labels: Labels | None = None


class AnalysisRecipe(Settings, frozen=True, kw_only=True):
    """`weights`, and keys that end in `_weights`, `_file` or `_folder`, are paths."""

    # Empty only for training from scratch.
    weights: str = ""
    licence: str | None = None
    precision: PrecisionChoice | None = None
    labels: Labels | None = None
    rate_hz: Rate = 30


class KeyOrigins(Settings, frozen=True, kw_only=True):
    """Which keys of a stage's table were stated for its weights, and which for `replaced` ones."""

    stated: list[str]
    inherited: list[str]
    replaced: str


class Recipe(Settings, frozen=True, kw_only=True):
    name: str
    rate_hz: Rate = 30
    precision: PrecisionChoice = "auto"
    ranges: Method = "mse"
    detector: DetectorRecipe | None = None
    pose: PoseRecipe | None = None
    skeleton: SkeletonRecipe | None = None
    # By name, each an `AnalysisRecipe` of its own kind. In a file they are tables like those above.
    analyses: dict[str, Any] = msgspec.field(default_factory=dict)
    tracking: TrackingSettings = TrackingSettings()
    linking: LinkSettings = LinkSettings()
    budget: Budget = Budget()
    train: Training = Training()
    # By stage, from `load_recipe` until the recipe is fitted to its weights. No file has this key.
    origins: dict[str, KeyOrigins] | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self) -> None:
        if not self.tables:
            tables = ", ".join(f"[{name}]" for name in analysers())
            raise ValueError(
                f"It needs a [detector], [pose] or [skeleton] table, or one of {tables}"
            )
        if self.analyses and self.skeleton and not self.pose:
            raise ValueError("It needs a [pose] table to give [skeleton] the joints in a video")
        if self.detector and self.skeleton and not self.pose:
            raise ValueError("It needs a [pose] table between [detector] and [skeleton]")

    @property
    def tables(self) -> dict[str, Any]:
        """The stages that it has, by name, in the order in which they run."""
        chain = {"detector": self.detector, "pose": self.pose, "skeleton": self.skeleton}
        return {name: table for name, table in chain.items() if table} | self.analyses


def settings_of(recipe: msgspec.Struct, settings: type[msgspec.Struct]) -> dict[str, Any]:
    """The keys of a recipe's table that the manifest carries unchanged."""
    return {name: getattr(recipe, name) for name in settings.__struct_fields__}
