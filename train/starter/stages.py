"""The procedure that makes the starter's weights, stage by stage."""

from __future__ import annotations

import argparse
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn

from ...models.agcn import Agcn
from ...models.errors import CheckpointError
from ...models.loading import load_network
from ...models.rtmpose import RtmPose
from ...runtime.errors import ActedgeError
from ...runtime.files import replacing
from . import detector, pose, skeleton
from .footage import RealClip, load_footage
from .shots import Studio

logger = logging.getLogger(__name__)

RATE_HZ = 10
STAGES = ("detector", "pose", "skeleton")

_STILL_STEPS = 4000
_CLIP_STEPS = 3800
_EMPTY_ROOMS = 6000
_FALSE_ALARM_STEPS = 600
_POSE_STEPS = 6000
_SKELETON_SHOTS = 600
_SKELETON_STEPS = 1100


def train_starter(
    out_dir: Path, footage_dir: Path | None, stages: Sequence[str] = STAGES, effort: float = 1.0
) -> None:
    """Write `detector`, `pose`, `joint` and `bone.safetensors` into `out_dir`.

    `effort` scales every stage's length. Without footage, only generated scenes are used. The
    skeleton stage learns from the pose network in `out_dir`.
    """
    if unknown := sorted(set(stages) - set(STAGES)):
        raise ActedgeError(f"There is no stage {unknown[0]!r}. Choose from {', '.join(STAGES)}.")
    if not 0 < effort < math.inf:
        raise ActedgeError(f"The effort must be positive, not {effort}.")
    pose_file = out_dir / "pose.safetensors"
    if "skeleton" in stages and "pose" not in stages and not pose_file.is_file():
        raise ActedgeError(f"The skeleton stage needs {pose_file}. Train the pose stage first.")
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ActedgeError(f"Cannot write to {out_dir}: {error.strerror}.") from error

    footage = load_footage(footage_dir, RATE_HZ) if footage_dir else []
    trainers = {"detector": _train_detector, "pose": _train_pose, "skeleton": _train_skeleton}
    for stage in (stage for stage in STAGES if stage in stages):
        logger.info("Training the %s stage", stage)
        trainers[stage](out_dir, footage, effort)


def save_weights(network: nn.Module, path: Path) -> None:
    """Store as FP16, except batch-norm statistics: variances of 0..255 input can overflow it."""
    tensors = {
        key: (tensor if "running_" in key else tensor.half()).contiguous()
        for key, tensor in network.state_dict().items()
        if tensor.is_floating_point()
    }
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors))


def _seeded(
    seed: int, footage: list[RealClip], real_share: float
) -> tuple[Studio, np.random.Generator]:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    return Studio(rng, footage, RATE_HZ, real_share), rng


def _train_detector(out_dir: Path, footage: list[RealClip], effort: float) -> None:
    material = _seeded(0, footage, real_share=0.4)
    network = detector.new_detector()
    detector.train_on_stills(network, *material, math.ceil(effort * _STILL_STEPS))
    material = _seeded(1, footage, real_share=0.35)
    detector.train_on_clips(network, *material, math.ceil(effort * _CLIP_STEPS))
    save_weights(network, out_dir / "detector.safetensors")
    _unlearn_false_alarms(out_dir, footage, effort)


def _unlearn_false_alarms(out_dir: Path, footage: list[RealClip], effort: float) -> None:
    studio, rng = _seeded(4, footage, real_share=0.35)
    network = detector.new_detector()
    network.load_state_dict(load_network(out_dir / "detector.safetensors").state_dict())
    false_alarms = detector.find_false_alarms(network, rng, math.ceil(effort * _EMPTY_ROOMS))
    steps = math.ceil(effort * _FALSE_ALARM_STEPS)
    detector.train_on_clips(network, studio, rng, steps, false_alarms, learning_rate=6e-4)
    save_weights(network, out_dir / "detector.safetensors")


def _train_pose(out_dir: Path, footage: list[RealClip], effort: float) -> None:
    material = _seeded(2, footage, real_share=0.35)
    network = pose.new_pose()
    pose.train_pose(network, *material, math.ceil(effort * _POSE_STEPS))
    save_weights(network, out_dir / "pose.safetensors")


def _train_skeleton(out_dir: Path, footage: list[RealClip], effort: float) -> None:
    studio, rng = _seeded(3, footage, real_share=0.3)
    estimator = load_network(out_dir / "pose.safetensors")
    if not isinstance(estimator, RtmPose) or estimator.config != pose.CONFIG:
        raise ActedgeError(f"{out_dir / 'pose.safetensors'} is not the starter's pose network.")
    windows = skeleton.collect_windows(estimator, studio, rng, math.ceil(effort * _SKELETON_SHOTS))
    for stream in ("joint", "bone"):
        network = Agcn(skeleton.CONFIG)
        skeleton.train_stream(network, stream, windows, rng, math.ceil(effort * _SKELETON_STEPS))
        save_weights(network, out_dir / f"{stream}.safetensors")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train the starter's networks on a CPU.")
    parser.add_argument("out_dir", type=Path, help="where the weights are written")
    parser.add_argument("footage_dir", type=Path, nargs="?", help="the labelled GMDCSA24 clips")
    parser.add_argument("--stage", choices=STAGES, action="append", help="default: all of them")
    parser.add_argument("--effort", type=float, default=1.0, help="scales the length of training")
    options = parser.parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        train_starter(options.out_dir, options.footage_dir, options.stage or STAGES, options.effort)
    except (ActedgeError, CheckpointError) as error:
        raise SystemExit(str(error)) from error
