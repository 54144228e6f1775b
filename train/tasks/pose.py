"""Training RTMPose."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ...common.errors import ActedgeError
from ...evaluate.keypoints import COCO_SIGMAS, oks
from ...export.recipe.schema import IMAGENET, Recipe
from ...export.recipe.weights import fetch_weights
from ...export.stages.heads import Normalise
from ...export.stages.pose_heads import SimccHead
from ...models.loading import load_checkpoint
from ...models.rtmpose import BINS_PER_PIXEL, RtmPose, RtmPoseConfig
from ...runtime.results import Floats
from ..context import TrainJob
from ..data.classes import Count, class_scores
from ..data.dataset import Dataset, LabelledVideo
from ..processes import divisor
from ..task import Batch, Schedule, Scores
from .pose_crops import Cropping, PersonCrops, PoseExamples

logger = logging.getLogger(__name__)

_BATCH = 32
_PUBLISHED_SHARPNESS = 10
_JOINT_LAYER = "head.final_layer."
_SIMCC_SIGMA_BINS = 3.0
_SIMCC_SMOOTHING = 0.01
_SIMCC_SHARPNESS = 4.0
_SIMCC_LOG_TOTAL = 5.2


@dataclass(frozen=True)
class PoseTask:
    network: RtmPose
    examples: PoseExamples
    normalise: Normalise
    held_out: PersonCrops

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        # A joint's score is its raw logit, so a network must keep the loss that scaled its logits.
        axis_loss = published_simcc_loss if _is_published(self.network) else simcc_loss
        return joint_losses(self._simcc(batch["crop"]), batch["joints"], axis_loss)

    @torch.no_grad()
    def validate(self) -> Scores:
        """The mean keypoint similarity, with each box's area standing for the person's."""
        people, config = self.held_out, self.network.config
        if not len(people):
            return {}
        device, found = next(self.network.parameters()).device, []
        truth: list[Floats] = []
        for start in range(0, len(people), _BATCH):
            rows = range(start, min(start + _BATCH, len(people)))
            crops, joints = zip(*map(people.crop, rows), strict=True)
            simcc = self._simcc(torch.from_numpy(np.stack(crops)).to(device))
            found.append(SimccHead()(*simcc)[-1][..., :2].cpu().numpy() * config.size_hw[::-1])
            truth += joints
        sigmas = COCO_SIGMAS if config.joints == len(COCO_SIGMAS) else float(COCO_SIGMAS.mean())
        similarity = oks(np.concatenate(found), np.stack(truth), people.areas, sigmas=sigmas)
        mean = float(similarity.mean())
        return class_scores({"oks": mean}, {"person": mean}, ["person"])

    def _simcc(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        simcc: tuple[Tensor, Tensor] = self.network(self.normalise.to(crops.device)(crops))
        return simcc


def joint_losses(
    simcc: Sequence[Tensor], joints: Tensor, axis_loss: Callable[..., Tensor]
) -> dict[str, Tensor]:
    *places, known = joints.unbind(-1)
    return {
        axis: axis_loss(logits.float(), place * BINS_PER_PIXEL, known) / 2
        for axis, logits, place in zip("xy", simcc, places, strict=True)
    }


def simcc_loss(logits: Tensor, bins: Tensor, known: Tensor) -> Tensor:
    """One axis of SimCC: `logits` [B, joints, bins] against a Gaussian at `bins` [B, joints].

    The runtime reads the largest raw logit as the joint's score, which a softmax leaves free to
    drift. Pinning the softmax's denominator makes it a function of the peak probability: about
    0.75 for a sharp peak, and below 0.3 once the spread passes some 20 bins.
    """
    logits = logits * _SIMCC_SHARPNESS
    distance = (
        torch.arange(logits.shape[-1], device=bins.device) - bins[..., None]
    ) / _SIMCC_SIGMA_BINS
    # The floor keeps the far bins out of the denormal range, where a CPU is very slow.
    target = (-distance.square() / 2).clamp(min=-30).softmax(-1)
    target = target * (1 - _SIMCC_SMOOTHING) + _SIMCC_SMOOTHING / logits.shape[-1]
    log_total = logits.logsumexp(-1)
    divergence = (target * (target.log() - logits)).sum(-1) + log_total
    drift = (log_total - _SIMCC_LOG_TOTAL).square().mean()
    return (divergence * known).sum() / divisor(known.sum()) + 0.1 * drift


def published_simcc_loss(logits: Tensor, bins: Tensor, known: Tensor) -> Tensor:
    """MMPose's KLDiscretLoss as RTMPose uses it, which draws the logits to a Gaussian of height 1.

    Its configurations' widths, such as 4.9 bins for 192 pixels, are the root of an eighth of those.
    """
    count = logits.shape[-1]
    distance = torch.arange(count, device=logits.device) - bins[..., None]
    # The floor keeps the far bins out of the denormal range, where a CPU is very slow.
    gaussian = (-distance.square() / (2 * count / BINS_PER_PIXEL / 8)).clamp(min=-30).exp()
    wanted, found = ((_PUBLISHED_SHARPNESS * each).log_softmax(-1) for each in (gaussian, logits))
    divergence = (wanted.exp() * (wanted - found)).sum(-1)
    return (divergence * known).sum() / divisor(known.sum())


def check_pose(recipe: Recipe, parts: Sequence[Dataset]) -> None:
    assert recipe.pose
    if not parts[0].segments:  # Labelling is still to give those their joints.
        _joint_count(recipe, [video for part in parts for video in part.videos])
    if not recipe.train.from_scratch:
        load_checkpoint(fetch_weights(recipe.pose.weights, recipe.pose.licence), "pose", RtmPose)


def _joint_count(recipe: Recipe, videos: Sequence[LabelledVideo]) -> int:
    counts: set[int] = {
        keyframe.keypoints.shape[1]
        for video in videos
        for keyframe in video.keyframes
        if keyframe.keypoints[..., 2].any()
    }
    if len(counts) != 1:
        found = " and ".join(map(str, sorted(counts))) or "none"
        raise ActedgeError(f"The pose stage needs one set of joints, and the data has {found}.")
    joints = counts.pop()
    if recipe.skeleton and joints not in (17, 18):
        raise ActedgeError(
            f"The data has {joints} joints, and the skeleton stage needs COCO's 17. "
            "Pass --set skeleton=false."
        )
    return joints


def pose_jobs(
    recipe: Recipe, training: Dataset, validation: Dataset, cache: Path
) -> list[TrainJob]:
    stage, from_scratch = recipe.pose, recipe.train.from_scratch
    assert stage
    joints = _joint_count(recipe, [*training.videos, *validation.videos])
    if from_scratch:
        size = recipe.train.pose.size
        network = RtmPose(RtmPoseConfig.preset(size, joints, stage.size_hw or (256, 192)))
    else:
        old = load_checkpoint(fetch_weights(stage.weights, stage.licence), "pose", RtmPose)
        network = _with_joints(old, joints)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.requires_grad_(from_scratch)

    cropping = Cropping(network.config.size_hw, stage.padding, recipe.rate_hz)
    people = PersonCrops(training.videos, cropping, cache)
    if not len(people):
        raise ActedgeError("The training part of the data has nobody with labelled joints.")
    task = PoseTask(
        network,
        PoseExamples(people, recipe.train.pose.rotation_degrees),
        Normalise(stage.input or IMAGENET),
        PersonCrops(validation.videos, cropping, cache),
    )
    passes, least, rate = (60, 3000, 4e-3)
    if not from_scratch:
        passes, least, rate = 10, 200, 5e-4 if _is_published(network) else 2e-3
    batch = recipe.train.pose.batch or _BATCH
    steps = max(math.ceil(passes * len(people) / batch), least)
    counts = {"person": Count(len(people), len(task.held_out))}
    return [TrainJob("pose", task, Schedule(steps, batch, rate), counts=counts)]


def _is_published(network: RtmPose) -> bool:
    """Every published size has the same head, and the starter's is narrower."""
    return network.config.hidden == RtmPoseConfig.hidden


def _with_joints(old: RtmPose, joints: int) -> RtmPose:
    if joints == old.config.joints:
        logger.info("pose: fine-tuning the checkpoint. Every layer is kept.")
        return old
    logger.info("pose: fine-tuning the checkpoint. The layer for the %d joints is new.", joints)
    network = RtmPose(replace(old.config, joints=joints))
    kept = {key: t for key, t in old.state_dict().items() if not key.startswith(_JOINT_LAYER)}
    network.load_state_dict(network.state_dict() | kept)
    return network
