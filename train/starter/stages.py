"""The procedure that makes the starter's weights, stage by stage."""

from __future__ import annotations

import argparse
import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import nn

from ...common.errors import ActedgeError
from ...common.files import replacing
from ...models.agcn import Agcn
from ...models.loading import load_network
from ...models.rtmpose import RtmPose
from ...models.yowov2 import YowoV2
from . import detector, pose, skeleton
from .assets import Assets, load_assets
from .synthesis import Synthesiser

logger = logging.getLogger(__name__)

RATE_HZ = 10
STAGES = ("detector", "pose", "skeleton")

_STILL_STEPS = 3600
_EMPTY_ROOMS = 6000
_CLIP_STEPS = 2700
_POSE_STEPS = 1400
_SKELETON_SAMPLES = 450
_SKELETON_STEPS = 700

Network = TypeVar("Network", YowoV2, RtmPose, Agcn)


def train_starter(
    out_dir: Path,
    footage_dir: Path | None,
    stages: Sequence[str] = STAGES,
    effort: float = 1.0,
    *,
    extras_dir: Path | None = None,
    start_dir: Path | None = None,
) -> None:
    """Write `detector`, `pose`, `joint` and `bone.safetensors` into `out_dir`.

    `effort` scales every stage's length. Without footage, only generated scenes are used. Training
    goes on from the weights in `start_dir`, if given. The skeleton stage learns from the pose
    network in `out_dir`.
    """
    if unknown := sorted(set(stages) - set(STAGES)):
        raise ActedgeError(f"There is no stage {unknown[0]!r}. Choose from {', '.join(STAGES)}.")
    if not 0 < effort < math.inf:
        raise ActedgeError(f"The effort must be positive, not {effort}.")
    pose_file = out_dir / "pose.safetensors"
    if "skeleton" in stages and "pose" not in stages and not pose_file.is_file():
        raise ActedgeError(f"The skeleton stage needs {pose_file}. Train the pose stage first.")
    if extras_dir and not footage_dir:
        raise ActedgeError("The extras add to the footage. Give the footage's folder too.")
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ActedgeError(f"Cannot write to {out_dir}: {error.strerror}.") from error

    run = _StarterRun(out_dir, start_dir, load_assets(footage_dir, extras_dir, RATE_HZ), effort)
    trainers = {"detector": run.detector, "pose": run.pose, "skeleton": run.skeleton}
    for stage in (stage for stage in STAGES if stage in stages):
        logger.info("Training the %s stage", stage)
        snapshots = out_dir / f"unfinished-{stage}"
        trainers[stage](snapshots)
        shutil.rmtree(snapshots)


def save_weights(network: nn.Module, path: Path) -> None:
    """Store as FP16, except batch-norm statistics: variances of 0..255 input can overflow it."""
    tensors = {
        key: (tensor if "running_" in key else tensor.half()).contiguous()
        for key, tensor in network.state_dict().items()
        if tensor.is_floating_point()
    }
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors))


@dataclass(frozen=True)
class _StarterRun:
    out_dir: Path
    start_dir: Path | None
    assets: Assets
    effort: float

    def detector(self, snapshots: Path) -> None:
        synth = self._synth(0, real_share=0.6)
        network = self._started(detector.new_detector(), "detector")
        detector.train_on_stills(network, synth, self._scaled(_STILL_STEPS), snapshots / "stills")
        synth = self._synth(1, real_share=0.5)
        false_alarms = detector.find_false_alarms(network, synth, self._scaled(_EMPTY_ROOMS))
        steps = self._scaled(_CLIP_STEPS)
        detector.train_on_clips(network, synth, steps, snapshots / "clips", false_alarms)
        save_weights(network, self.out_dir / "detector.safetensors")

    def pose(self, snapshots: Path) -> None:
        synth = self._synth(2, real_share=0.65)
        network = self._started(pose.new_pose(), "pose")
        pose.train_pose(network, synth, self._scaled(_POSE_STEPS), snapshots)
        save_weights(network, self.out_dir / "pose.safetensors")

    def skeleton(self, snapshots: Path) -> None:
        synth = self._synth(3, real_share=0.5)
        estimator = _loaded(pose.new_pose(), self.out_dir / "pose.safetensors").eval()
        windows = skeleton.collect_windows(estimator, synth, self._scaled(_SKELETON_SAMPLES))
        for stream in ("joint", "bone"):
            network = self._started(Agcn(skeleton.CONFIG), stream)
            steps = self._scaled(_SKELETON_STEPS)
            skeleton.train_stream(network, stream, windows, synth.rng, steps, snapshots / stream)
            save_weights(network, self.out_dir / f"{stream}.safetensors")

    def _synth(self, seed: int, real_share: float) -> Synthesiser:
        torch.manual_seed(seed)
        return Synthesiser(np.random.default_rng(seed), self.assets, RATE_HZ, real_share)

    def _started(self, network: Network, name: str) -> Network:
        if self.start_dir is None:
            return network
        return _loaded(network, self.start_dir / f"{name}.safetensors")

    def _scaled(self, count: int) -> int:
        return math.ceil(self.effort * count)


def _loaded(network: Network, path: Path) -> Network:
    """`network` with the file's weights. It keeps its own memory layout and frozen parts."""
    stored = load_network(path)
    if stored.config != network.config:
        raise ActedgeError(f"{path} is not the starter's {path.stem} network.")
    network.load_state_dict(stored.state_dict())
    return network


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train the starter's networks on a CPU.")
    parser.add_argument("out_dir", type=Path, help="where the weights are written")
    parser.add_argument("footage_dir", type=Path, nargs="?", help="the labelled GMDCSA24 clips")
    parser.add_argument("--stage", choices=STAGES, action="append", help="default: all of them")
    parser.add_argument("--effort", type=float, default=1.0, help="scales the length of training")
    parser.add_argument("--extras", type=Path, help="a folder of more people, rooms and furniture")
    parser.add_argument("--start", type=Path, help="a folder of weights to go on from")
    options = parser.parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        train_starter(
            options.out_dir,
            options.footage_dir,
            options.stage or STAGES,
            options.effort,
            extras_dir=options.extras,
            start_dir=options.start,
        )
    except ActedgeError as error:
        raise SystemExit(str(error)) from error
