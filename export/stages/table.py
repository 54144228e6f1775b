"""From a recipe to its networks, and to the manifest's description of each stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch
from torch import nn

from ...common.errors import ActedgeError
from ...common.toml_files import suggestion
from ...models import CheckpointError, load_network
from ...models.actionformer import ActionFormer
from ...models.agcn import Agcn
from ...models.rtmpose import RtmPose
from ...models.segment_detector import SegmentDetector
from ...models.tsm import Tsm
from ...models.yowo import Yowo
from ...models.yowov2 import YowoV2
from ...runtime.bundle.manifest import (
    FORMAT_VERSION,
    DetectorStage,
    Manifest,
    PoseStage,
    Role,
    SkeletonStage,
)
from ...runtime.bundle.model import INPUT
from ...runtime.bundle.settings import (
    DetectorSettings,
    PoseSettings,
    SkeletonInput,
    SkeletonSettings,
)
from ..exportable import POSE_BATCHES, Exportable, SingleStep
from ..recipe.defaults import fitted_to_weights
from ..recipe.loading import read_labels
from ..recipe.schema import DetectorRecipe, Normalisation, PoseRecipe, Recipe, SkeletonRecipe
from ..recipe.weights import fetch_weights
from ..rewrites.agcn.streams import rewrite_skeleton
from ..rewrites.rtmpose import rewrite_pose
from .ablation import detector_to_export
from .detector import DetectorEnds, detector_networks
from .heads import Head, Normalise, StreamFusionHead, YowoHead, YowoV2Head
from .onnx_file import OnnxExportable, OnnxFile, pose_head, yolox_head
from .pose_heads import SimccHead

IMAGENET = Normalisation(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))
_NAMES = {
    Yowo: "YOWO",
    YowoV2: "YOWOv2",
    RtmPose: "RTMPose",
    Agcn: "2s-AGCN",
    Tsm: "TSM",
    ActionFormer: "ActionFormer",
    SegmentDetector: "TSM + ActionFormer",
}

_Network = TypeVar("_Network", bound=nn.Module)


@dataclass(frozen=True)
class Stages:
    manifest: Manifest  # Complete but for its files.
    networks: dict[Role, Exportable]


def load_stages(recipe: Recipe) -> Stages:
    recipe = fitted_to_weights(recipe)
    networks: dict[Role, Exportable] = {}
    detector = pose = skeleton = None
    if recipe.detector:
        detector, networks = _detector(recipe.detector)
    if recipe.pose:
        pose, networks["pose"] = _pose(recipe.pose)
    if recipe.skeleton:
        skeleton, by_role = _skeleton(recipe.skeleton)
        networks.update(by_role)
        _check_skeleton(skeleton, detector, pose)
    analyses = {}
    for name, table in recipe.analyses.items():
        if not table.weights:
            raise ActedgeError(f"The {name} stage has no weights. Set {name}.weights, or train it.")
        analyses[name], by_role = import_module(f".{name}", __package__).load(table)
        networks.update(by_role)
    parts = {name: recipe.table(name) for name in ("detector", "pose", "skeleton", *analyses)}
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        name=recipe.name,
        rate_hz=recipe.rate_hz,
        detector=detector,
        pose=pose,
        skeleton=skeleton,
        analyses=analyses,
        tracking=recipe.tracking,
        linking=recipe.linking,
        budget=recipe.budget,
        models={},
        licences=[
            f"{name}: {part.licence}" for name, part in parts.items() if part and part.licence
        ],
    )
    return Stages(manifest, networks)


def _detector(recipe: DetectorRecipe) -> tuple[DetectorStage, dict[Role, Exportable]]:
    path = fetch_weights(recipe.weights, recipe.licence)
    settings = _shared(recipe, DetectorSettings)
    if _is_onnx(path, recipe.convention, "detector", '"yolox"'):
        if recipe.feature_bank or recipe.branches or recipe.backbone_3d or not recipe.attention:
            raise ActedgeError(
                f"{path} is an ONNX file, and detector.feature_bank, branches, attention and "
                "backbone_3d are for YOWO checkpoints."
            )
        file = OnnxFile(path, recipe.size_hw, "detector")
        settings["resize"] = "letterbox"
        stage = DetectorStage(**settings, size_hw=file.size_hw, labels=[])
        normalisation = recipe.input or Normalisation(channels="bgr")
        return stage, {"detector": OnnxExportable(file, normalisation, partial(yolox_head, file))}

    network = detector_to_export(_load_detector(path), recipe)
    ends = detector_ends(recipe, network)
    labels = read_labels(recipe.labels, network.config.classes, "detector")
    if recipe.feature_bank:
        settings["bank_clips"] = recipe.bank_clips
    stage = DetectorStage(**settings, size_hw=ends.size_hw, labels=labels)
    return stage, detector_networks(_NAMES[type(network)], network, ends, recipe)


def load_detector(recipe: DetectorRecipe) -> Yowo | YowoV2:
    """The clip detector in the recipe's checkpoint, before any ablation."""
    return _load_detector(fetch_weights(recipe.weights, recipe.licence))


def detector_size(recipe: DetectorRecipe) -> tuple[int, int]:
    size_hw = recipe.size_hw or (224, 224)
    if size_hw[0] % 32 or size_hw[1] % 32:
        raise ActedgeError(f"detector.size_hw must be multiples of 32, not {list(size_hw)}.")
    return size_hw


def detector_ends(recipe: DetectorRecipe, network: Yowo | YowoV2) -> DetectorEnds:
    size_hw, classes = detector_size(recipe), network.config.classes
    head: Head
    if isinstance(network, YowoV2):
        normalisation = recipe.input or Normalisation()
        head = YowoV2Head(size_hw, network.strides, recipe.multi_label)
    else:
        if recipe.anchors is None or len(recipe.anchors) != 5:
            raise ActedgeError(
                "The detector is the original YOWO, whose checkpoints hold no anchors. "
                "Set detector.anchors to five [width, height] pairs, or extend the `paper` recipe."
            )
        normalisation = recipe.input or Normalisation(std=(255, 255, 255))
        exclusive = min(recipe.exclusive_labels, classes) if recipe.multi_label else classes
        head = YowoHead(size_hw, recipe.anchors, classes, exclusive)
    return DetectorEnds(size_hw, Normalise(normalisation), head)


def _load_detector(path: Path) -> Yowo | YowoV2:
    network = load_checkpoint(path, "detector", Yowo, YowoV2)
    assert isinstance(network, Yowo | YowoV2)
    return network


def _pose(recipe: PoseRecipe) -> tuple[PoseStage, Exportable]:
    path = fetch_weights(recipe.weights, recipe.licence)
    exportable: Exportable
    if _is_onnx(path, recipe.convention, "pose", '"simcc", "heatmap", "heatmap_udp", "xy" or "yx"'):
        file = OnnxFile(path, recipe.size_hw, "pose")
        size_hw = file.size_hw
        usual = Normalisation() if recipe.convention in ("xy", "yx") else IMAGENET
        exportable = OnnxExportable(file, recipe.input or usual, partial(pose_head, file, recipe))
    else:
        network = load_checkpoint(path, "pose", RtmPose)
        size_hw = network.config.size_hw
        if recipe.size_hw not in (None, size_hw):
            raise ActedgeError(f"{path} takes {list(size_hw)} crops; remove pose.size_hw.")
        exportable = SingleStep(
            _NAMES[RtmPose],
            partial(rewrite_pose, network),
            Normalise(recipe.input or IMAGENET),
            SimccHead(),
            {INPUT: torch.zeros(2, *size_hw, 3, dtype=torch.uint8)},
        )
    exportable.batches = POSE_BATCHES
    blank = torch.zeros(1, *size_hw, 3, dtype=torch.uint8).numpy()
    stage = PoseStage(
        **_shared(recipe, PoseSettings),
        size_hw=size_hw,
        joints=exportable.reference(blank)["keypoints"].shape[1],
        align_corners=recipe.convention == "heatmap_udp",
    )
    return stage, exportable


def _skeleton(recipe: SkeletonRecipe) -> tuple[SkeletonStage, dict[Role, Exportable]]:
    paths = [fetch_weights(location, recipe.licence) for location in recipe.weights.values()]
    streams = [load_checkpoint(path, "skeleton", Agcn) for path in paths]
    config = streams[0].config
    for path, other in zip(paths, (stream.config for stream in streams), strict=True):
        for what in ("flavour", "layout", "classes", "slots"):
            if getattr(other, what) != getattr(config, what):
                raise ActedgeError(
                    f"The skeleton streams differ in {what}: {paths[0]} has "
                    f"{getattr(config, what)} and {path} has {getattr(other, what)}."
                )
    form = SkeletonInput(
        convention=recipe.convention or config.flavour,
        layout=config.layout,
        streams=list(recipe.weights),
    )
    if (form.convention, form.layout) == ("centred", "ntu25"):
        raise ActedgeError(
            f'skeleton.convention "centred" is 2-D, and {paths[0]} is for 3-D joints.'
        )
    labels = read_labels(recipe.labels, config.classes, "skeleton")
    stage = SkeletonStage(**_shared(recipe, SkeletonSettings), input=form, labels=labels)

    def for_people(people: int) -> Exportable:
        network = SingleStep(
            _NAMES[Agcn],
            partial(rewrite_skeleton, streams, recipe.frames, people),
            nn.Identity(),
            StreamFusionHead(form.streams, add_logits=config.flavour == "paper"),
            {INPUT: torch.zeros(2, len(streams), people, recipe.frames, config.joints, 3)},
        )
        network.batches = (1, 1), (4 // people, 16 // people)
        return network

    networks: dict[Role, Exportable] = {"skeleton": for_people(1)}
    if set(stage.pair_labels) & set(labels if stage.allow is None else stage.allow):
        if config.slots < 2:
            raise ActedgeError(
                f"{paths[0]} takes one person, so skeleton.pair_labels must be empty."
            )
        networks["pair"] = for_people(2)
    return stage, networks


def _check_skeleton(
    skeleton: SkeletonStage, detector: DetectorStage | None, pose: PoseStage | None
) -> None:
    if pose and skeleton.input.layout == "ntu25":
        raise ActedgeError(
            "The skeleton checkpoint takes 25 3-D Kinect joints, which a pose network cannot give. "
            "Use a 2-D checkpoint, or a recipe with only [skeleton] and keypoint files."
        )
    if pose and pose.joints != 17 and (pose.joints, skeleton.input.layout) != (18, "openpose18"):
        raise ActedgeError(
            f"The pose network gives {pose.joints} joints; the skeleton needs COCO's 17."
        )
    _check_known("label_map", list(skeleton.label_map), skeleton.labels, "skeleton")
    _check_known("allow", skeleton.allow or [], skeleton.labels, "skeleton")
    _check_known("pair_labels", skeleton.pair_labels, skeleton.labels, "skeleton")
    if detector and detector.labels:
        _check_known("label_map", list(skeleton.label_map.values()), detector.labels, "detector")


def _check_known(key: str, names: Sequence[str], known: Sequence[str], owner: str) -> None:
    for name in names:
        if name not in known:
            raise ActedgeError(
                f"skeleton.{key} names `{name}`, which is not a {owner} label."
                + suggestion(name, known)
            )


def _is_onnx(path: Path, convention: str | None, stage: str, choices: str) -> bool:
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx and convention is None:
        raise ActedgeError(f"{path} is an ONNX file, so set {stage}.convention to {choices}.")
    if convention is not None and not is_onnx:
        raise ActedgeError(f"{stage}.convention is for .onnx files, and {path} is not one.")
    return is_onnx


def load_checkpoint(path: Path, stage: str, *kinds: type[_Network]) -> _Network:
    try:
        network = load_network(path)
    except CheckpointError as error:
        raise ActedgeError(str(error)) from error
    if not isinstance(network, kinds):
        wanted = " or ".join(_NAMES.get(kind, kind.__name__) for kind in kinds)
        found = _NAMES.get(type(network), type(network).__name__)
        raise ActedgeError(f"{path} is a {found} checkpoint, but the {stage} stage needs {wanted}.")
    return network


def _shared(recipe: msgspec.Struct, settings: type[msgspec.Struct]) -> dict[str, Any]:
    """The keys of a recipe's table that the manifest carries unchanged."""
    return {name: getattr(recipe, name) for name in settings.__struct_fields__}
