"""Training a narrow 2s-AGCN on the joints that the pose network finds, mistakes included."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...models.agcn import Agcn, AgcnConfig
from ...models.rtmpose import RtmPose
from ...runtime.geometry import area
from ...runtime.results import Floats
from ...runtime.skeleton.features import Stream, skeleton_batch
from ...scenes import LABELS
from ..loop import fit
from ..losses import NO_LABEL, action_loss
from .pose import MIRRORED_JOINTS, estimate_joints, jitter_boxes
from .shots import SIZE_HW, Studio

FRAMES = 10
SHORTEST_WINDOW = 5
CONFIG = AgcnConfig("mmaction2", "coco17", len(LABELS), slots=1, widths=(16, 32, 48))

_BATCH = 64
_SHOT_FRAMES = 32


@dataclass(frozen=True)
class Window:
    """Up to FRAMES ticks of one person, and what they are doing at the last."""

    keypoints: Floats
    label: int


def collect_windows(
    pose: RtmPose, studio: Studio, rng: np.random.Generator, shots: int
) -> list[Window]:
    windows = []
    for _ in range(shots):
        shot = studio.shoot(_SHOT_FRAMES)
        for boxes, labels in zip(shot.boxes_xyxy.swapaxes(0, 1), shot.labels.T, strict=True):
            joints = estimate_joints(pose, shot.frames, jitter_boxes(rng, boxes, 0.025))
            seen = shot.trusted & (area(boxes) > 0)
            for last in range(SHORTEST_WINDOW - 1, _SHOT_FRAMES):
                ticks = slice(max(last + 1 - FRAMES, 0), last + 1)
                if labels[last] != NO_LABEL and seen[last] and seen[ticks].mean() > 0.6:
                    windows.append(Window(joints[ticks], int(labels[last])))
    return windows


def train_stream(
    network: Agcn, stream: Stream, windows: list[Window], rng: np.random.Generator, steps: int
) -> None:
    def next_loss() -> Tensor:
        batch = [windows[row] for row in rng.integers(len(windows), size=_BATCH)]
        keypoints = np.zeros((_BATCH, FRAMES, 17, 3), np.float32)
        lengths = [len(window.keypoints) for window in batch]
        for row, window in enumerate(batch):
            keypoints[row, : lengths[row]] = window.keypoints
        features = skeleton_batch(
            _augmented(rng, keypoints)[:, None],
            lengths,
            SIZE_HW,
            convention="centred",
            layout="coco17",
            streams=[stream],
            frames=FRAMES,
        )
        logits = network(torch.from_numpy(features[:, 0]))
        return action_loss(logits, torch.tensor([window.label for window in batch]))

    fit(network, next_loss, steps, learning_rate=6e-3)


def _augmented(rng: np.random.Generator, keypoints: Floats) -> Floats:
    """Mirror, stretch and shear each window, and move its scores about the visibility threshold."""
    mirrored = rng.random(len(keypoints)) < 0.5
    keypoints[mirrored] = keypoints[mirrored][:, :, MIRRORED_JOINTS] * (-1, 1, 1)
    warps = np.eye(2) + rng.normal(0, 0.06, (len(keypoints), 1, 2, 2))
    keypoints[..., :2] = keypoints[..., :2] @ warps
    keypoints[..., 2] += rng.normal(0, 0.03, keypoints.shape[:-1])
    return keypoints
