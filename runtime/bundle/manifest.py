"""The schema of a bundle's `manifest.json`."""

from __future__ import annotations

from typing import Annotated, Literal, TypeAlias

import msgspec
from numpy.typing import ArrayLike

from ...engines import Dialect, Precision
from ..analyses.contract import Analysis
from ..linking import LinkSettings
from ..people.skeleton.features import skeleton_batch
from ..results import Floats
from .settings import (
    Budget,
    DetectorSettings,
    PoseSettings,
    Rate,
    Settings,
    Side,
    SkeletonInput,
    SkeletonSettings,
    TrackingSettings,
)

# The one that is written, and the newest that can be read. 2 brought the bank and the analyses,
# and 3 the graphs that read a decoder's planes.
FORMAT_VERSION = 3

# "bank" is the detector's 3D backbone, where a feature bank runs it apart from the rest.
# "pair" is the skeleton network with two people in it.
# The others are "detector", "pose", "skeleton", and an analysis's `NAME` and `NAME.PART`.
Role: TypeAlias = str
BankClips: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=16)]


def stage_of(role: Role) -> str:
    """The table of a recipe or a manifest that describes a role."""
    return {"bank": "detector", "pair": "skeleton"}.get(role, role.partition(".")[0])


class StoredFile(Settings, frozen=True, kw_only=True):
    # A bare name, so that a manifest cannot point outside its folder.
    name: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]
    sha256: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}$")]


class StoredGraph(Settings, frozen=True, kw_only=True):
    file: StoredFile
    precision: Precision
    shapes: dict[str, list[list[int]]] = {}
    fp32_layers: list[str] = []


class Variant(Settings, frozen=True, kw_only=True):
    """One way to compute a model: a structure and a precision, in the form a backend takes."""

    dialect: Dialect
    rewritten_for: Literal["cpu", "gpu"] | None = None
    network: StoredGraph
    # Turns one frame a tick into the network's input, for models that look at clips.
    history: StoredGraph | None = None
    # The largest error against the stored reference that the self-check accepts, by output.
    tolerances: dict[str, float]


class StoredModel(Settings, frozen=True, kw_only=True):
    architecture: str
    clip_frames: Annotated[int, msgspec.Meta(ge=1)] = 1
    variants: list[Variant]
    # Used only where the variants are refused.
    fallbacks: list[Variant] = []
    # FP32 on ONNX Runtime: what `verify` compares with where there is no PyTorch.
    reference: Variant
    # A few inputs, under "input", and what the checkpoint gave for them, by output.
    samples: StoredFile
    # What the export's simulation of INT8 gave for those inputs.
    simulated: StoredFile | msgspec.UnsetType = msgspec.UNSET


class DetectorStage(DetectorSettings, frozen=True, kw_only=True):
    size_hw: tuple[Side, Side]
    labels: list[str]
    # Unset without a feature bank.
    bank_clips: BankClips | msgspec.UnsetType = msgspec.UNSET


class PoseStage(PoseSettings, frozen=True, kw_only=True):
    size_hw: tuple[Side, Side]
    joints: int
    # Unbiased data processing: the crop's last pixel, not its far edge, lies on the region's edge.
    align_corners: bool = False


class SkeletonStage(SkeletonSettings, frozen=True, kw_only=True):
    input: SkeletonInput
    labels: list[str]

    def features(self, keypoints: ArrayLike, lengths: ArrayLike, frame_hw: ArrayLike) -> Floats:
        """The network's input, from windows as `skeleton_batch` takes them."""
        form = msgspec.structs.asdict(self.input)
        return skeleton_batch(keypoints, lengths, frame_hw, frames=self.frames, **form)


class Manifest(Settings, frozen=True, kw_only=True):
    format_version: int = 1
    name: str
    rate_hz: Rate
    detector: DetectorStage | None = None
    pose: PoseStage | None = None
    skeleton: SkeletonStage | None = None
    analyses: dict[str, Analysis] = {}
    tracking: TrackingSettings
    linking: LinkSettings
    budget: Budget
    models: dict[Role, StoredModel]
    # The graphs that resize and crop on a GPU.
    imaging: dict[str, StoredGraph] = {}
    licences: list[str] = []
    exported_with: dict[str, str] = {}

    @property
    def tracks_people(self) -> bool:
        return bool(self.detector or self.pose or self.skeleton)

    @property
    def takes_video(self) -> bool:
        return bool(self.detector or self.pose or self.analyses)
