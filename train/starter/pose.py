"""Training a narrow RTMPose."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...export.recipe.schema import IMAGENET
from ...models.rtmpose import BINS_PER_PIXEL, RtmPose, RtmPoseConfig
from ...runtime.geometry import area
from ...runtime.preprocess.host import crop_people, crop_regions
from ...runtime.results import Floats, Image
from ..loop import train
from ..task import Batch, Example, Schedule
from ..tasks.augmentation import MIRRORED_JOINTS
from ..tasks.pose import joint_losses, simcc_loss
from .compositing import recolour
from .synthesis import Synthesiser
from .task import ReplayBuffer, StreamTask

# Square, because people who have fallen matter as much as those who stand.
SIZE_HW = (96, 96)
PADDING = 1.25
CONFIG = RtmPoseConfig((16, 24, 48, 64, 96), (1, 1, 1, 1), 17, SIZE_HW, hidden=64, key_width=32)

_BATCH = 32


def new_pose() -> RtmPose:
    network = RtmPose(CONFIG)
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def train_pose(network: RtmPose, synth: Synthesiser, steps: int, folder: Path) -> None:
    def photograph() -> list[tuple[Image, Floats, Floats]]:
        sample = synth.sample(2, step=12)
        usable = sample.trusted[:, None] & (area(sample.boxes_xyxy) > 0)
        usable &= sample.keypoints[..., 2].any(axis=-1)
        return [
            (sample.frames[tick], sample.boxes_xyxy[tick, person], sample.keypoints[tick, person])
            for tick, person in np.argwhere(usable)
        ]

    people = ReplayBuffer(synth.rng, photograph, reuse=5, capacity=2000)

    def loss(batch: Batch) -> dict[str, Tensor]:
        return joint_losses(network(_normalised(batch["crop"])), batch["joints"], simcc_loss)

    task = StreamTask(network, lambda: _example(synth.rng, *people.draw()), loss)
    train(task, Schedule(steps, _BATCH, 2e-3, workers=0), folder, "pose")


@torch.no_grad()
def estimate_joints(network: RtmPose, frames: Image, boxes_xyxy: Floats) -> Floats:
    """[frames, 17, 3]: x, y and score in each frame's one box, as the runtime would find them."""
    regions = crop_regions(boxes_xyxy, SIZE_HW, PADDING)
    crops = [crop_people(f, r[None], SIZE_HW) for f, r in zip(frames, regions, strict=True)]
    images = _normalised(torch.from_numpy(np.concatenate(crops)))
    x, y = (simcc.max(-1) for simcc in network(images))
    shares = torch.stack([x.indices, y.indices], -1).numpy() / BINS_PER_PIXEL / SIZE_HW[::-1]
    xy = regions[:, None, :2] + shares * regions[:, None, 2:]
    return np.dstack([xy, x.values.minimum(y.values).numpy()]).astype(np.float32)


def jitter_boxes(rng: np.random.Generator, boxes_xyxy: Floats, spread: float) -> Floats:
    """Move each edge as a detector's error would, by about `spread` of the longer side."""
    side = (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).max(axis=1, keepdims=True)
    return np.asarray(boxes_xyxy + side * rng.normal(0, spread, boxes_xyxy.shape), np.float32)


def _normalised(crops: Tensor) -> Tensor:
    mean, std = torch.tensor([IMAGENET.mean, IMAGENET.std], device=crops.device)
    return torch.permute((crops - mean) / std, (0, 3, 1, 2))


def _example(rng: np.random.Generator, frame: Image, box: Floats, keypoints: Floats) -> Example:
    region = crop_regions(jitter_boxes(rng, box[None], rng.uniform(0.02, 0.07)), SIZE_HW, PADDING)
    crop = crop_people(recolour(rng, frame, 0.7), region, SIZE_HW)[0]
    xy = (keypoints[:, :2] - region[0, :2]) / region[0, 2:] * SIZE_HW[::-1]
    joints = np.column_stack([xy, keypoints[:, 2] * ((xy >= 0) & (xy < SIZE_HW[::-1])).all(axis=1)])
    if rng.random() < 0.5:
        crop, joints = crop[:, ::-1], joints[MIRRORED_JOINTS[17]]
        joints[:, 0] = SIZE_HW[1] - 1 - joints[:, 0]
    return {"crop": crop, "joints": joints.astype(np.float32)}
