"""The recipes that are timed: the shipped ones, with seeded weights in place of downloads."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from safetensors.torch import save_file
from torch import nn

from actedge.export import load_recipe
from actedge.export.stages.table import Stages, load_stages
from actedge.models.actionformer import THUMOS14
from actedge.models.agcn import Agcn, AgcnConfig
from actedge.models.boundaries import BoundaryNet, EncoderConfig
from actedge.models.c3d import C3d, C3dConfig
from actedge.models.resnet2d import RESNET50, ResNet2dConfig
from actedge.models.rtmpose import RtmPose, RtmPoseConfig
from actedge.models.segment_detector import SegmentDetector, SegmentDetectorConfig, fused_width
from actedge.models.tsm import TSM18, TSM50
from actedge.models.yowo import Yowo, YowoConfig
from actedge.models.yowov2 import VARIANTS, YowoV2

from .weights import fill_weights

# The detector finds nobody, and everyone who is handed on is classified, alone, from the start.
_FIXED_WORK = [
    "detector.threshold=1",
    "detector.keep_threshold=1",
    "skeleton.min_window_s=0",
    "skeleton.min_motion=0",
    "skeleton.pair_labels=[]",
]
_DETECTOR_ONLY = ["pose=false", "skeleton=false"]
_SKELETON_ONLY = ["detector=false", "pose=false"]

_RECIPES: dict[str, tuple[str, list[str]]] = {
    "nano": ("ava", _FIXED_WORK),
    "resnext": ("paper", _DETECTOR_ONLY),
    "large": ("ucf24-large", _DETECTOR_ONLY),
    "agcn": ("paper", [*_SKELETON_ONLY, "skeleton.frames=100"]),
    "c3d": ("c3d-ucf101", []),
    "tiny-c3d": ("c3d-small", []),
    "tsm18": ("segments", []),
    "tsm50": ("segments-tsm50", []),
    "tiny-tsm18": ("segments", []),
    "tiny-tsm50": ("segments", []),
    "boundaries": ("boundaries-pc", []),
    "tiny-boundaries": ("boundaries-pc", ["boundaries.size_hw=[64, 64]"]),
    "starter": ("starter", []),
    "tiny-nano": ("starter", _FIXED_WORK),
    "tiny-resnext": ("starter", _DETECTOR_ONLY),
    "tiny-large": ("starter", _DETECTOR_ONLY),
    "tiny-agcn": ("starter", _SKELETON_ONLY),
}


def stages_for(name: str) -> Stages:
    recipe, settings = _RECIPES[name]
    with tempfile.TemporaryDirectory() as folder:
        for key, network in _seeded_networks(name).items():
            path = Path(folder, f"{key}.safetensors")
            save_file({k: t.contiguous() for k, t in network.state_dict().items()}, path)
            settings = [*settings, f"{key}={path}"]
        return load_stages(load_recipe(recipe, settings))


def _seeded_networks(name: str) -> dict[str, nn.Module]:
    """By the recipe's key for their file. The starter has trained weights, and so needs none."""
    if name == "nano":
        joint, bone = (
            fill_weights(Agcn(AgcnConfig()), g2=0.95, keep=["backbone.A"], seed=seed)
            for seed in range(2)
        )
        nano = YowoV2(replace(VARIANTS["nano"], classes=80))
        return {
            "detector.weights": fill_weights(nano, g2=1.35),
            "pose.weights": fill_weights(RtmPose(RtmPoseConfig.preset("t")), g2=2.1),
            "skeleton.weights.joint": joint,
            "skeleton.weights.bone": bone,
        }
    if name == "resnext":
        return {"detector.weights": fill_weights(Yowo(YowoConfig()), g2=1.28)}
    if name == "large":
        return {"detector.weights": fill_weights(YowoV2(VARIANTS["large"]), g1=2.0, g2=0.52)}
    if name == "agcn":
        paper = Agcn(AgcnConfig("paper", "openpose18", slots=1))
        return {"skeleton.weights.joint": fill_weights(paper, g2=0.78)}
    if name.endswith("c3d"):
        config = C3dConfig(101) if name == "c3d" else C3dConfig(4, (8, 16, 32, 32, 64), 128, 1)
        return {"clips.weights": fill_weights(C3d(config), g2=1.3)}
    if "tsm" in name:
        backbone = TSM50 if name.endswith("50") else TSM18
        head = THUMOS14
        if name.startswith("tiny"):
            backbone, head = replace(backbone, width=8), replace(head, width=16)
        head = replace(head, inputs=fused_width(backbone, "attention"))
        student = SegmentDetector(SegmentDetectorConfig(backbone, head, "attention"))
        return {"segments.weights": fill_weights(student, g2=1.1)}
    if name.endswith("boundaries"):
        resnet = RESNET50 if name == "boundaries" else ResNet2dConfig(width=16)
        network = BoundaryNet(EncoderConfig(resnet), compares=True)
        return {"boundaries.weights": fill_weights(network, g2=1.1)}
    return {}
