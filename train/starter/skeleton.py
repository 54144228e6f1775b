"""Training a narrow 2s-AGCN on the joints that the pose network finds, mistakes included."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from torch import Tensor

from ...models.agcn import Agcn, AgcnConfig
from ...models.rtmpose import RtmPose
from ...runtime.geometry import area
from ...runtime.people.skeleton.features import InputStream, skeleton_batch
from ...runtime.results import Floats, Ints
from ...scenes import LABELS
from ..loop import train
from ..task import Batch, Example, Schedule
from ..tasks.augmentation import MIRRORED_JOINTS
from ..tasks.detector.losses import NO_LABEL
from ..tasks.skeleton import action_loss
from .footage import FALL, FALLEN, LYING, UP
from .pose import estimate_joints, jitter_boxes
from .rooms import SIZE_HW, pick
from .synthesis import Synthesiser
from .task import StreamTask

FRAMES = 12
WINDOW = 24
SHORTEST_WINDOW = 5
CONFIG = AgcnConfig("mmaction2", "coco17", len(LABELS), slots=1, widths=(16, 32, 48))

NO_OPINION = len(LABELS)
# Equal scores are below the recipe's `min_score`, which leaves the say to the detector.
_TARGETS = np.vstack([np.eye(len(LABELS)), np.full(len(LABELS), 1 / len(LABELS))]).astype("f4")
_BATCH = 64
_SAMPLE_FRAMES = 40
_FALL_TICKS = 5


@dataclass(frozen=True)
class SkeletonWindow:
    """Up to WINDOW ticks of one person."""

    keypoints: Floats
    labels: Ints


def window_label(labels: Ints) -> int:
    """What a window with these labels at its ticks should be taken for, at its end."""
    last = int(labels[-1])
    if last == FALL:
        return FALL
    if last in (FALLEN, LYING):
        falling = np.count_nonzero(labels == FALL)
        return FALL if falling >= _FALL_TICKS else NO_LABEL if falling else NO_OPINION
    return NO_OPINION if last == UP else last


def collect_windows(pose: RtmPose, synth: Synthesiser, samples: int) -> list[SkeletonWindow]:
    rng, windows = synth.rng, []
    for _ in range(samples):
        sample = synth.sample(_SAMPLE_FRAMES)
        for boxes, labels in zip(sample.boxes_xyxy.swapaxes(0, 1), sample.labels.T, strict=True):
            seen = sample.trusted & (area(boxes) > 0)
            if not seen.any():
                continue
            jittered = jitter_boxes(rng, boxes, rng.uniform(0.01, 0.04))
            joints = estimate_joints(pose, sample.frames, jittered)
            # A track that goes undetected holds its last pose.
            first, latest = seen.argmax(), np.maximum.accumulate(seen * np.arange(_SAMPLE_FRAMES))
            for last in np.flatnonzero(seen):
                ticks = slice(max(last + 1 - WINDOW, first), last + 1)
                if last - first + 1 >= SHORTEST_WINDOW and window_label(labels[ticks]) != NO_LABEL:
                    windows.append(SkeletonWindow(joints[latest[ticks]], labels[ticks]))
    return windows


def train_stream(
    network: Agcn,
    stream: InputStream,
    windows: list[SkeletonWindow],
    rng: np.random.Generator,
    steps: int,
    folder: Path,
) -> None:
    def prepare() -> list[Example]:
        batch = [pick(rng, windows) for _ in range(_BATCH)]
        keypoints = np.zeros((_BATCH, WINDOW, 17, 3), np.float32)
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
        return [
            {"features": own[0], "target": _TARGETS[window_label(window.labels)]}
            for own, window in zip(features, batch, strict=True)
        ]

    def loss(batch: Batch) -> dict[str, Tensor]:
        return {"action": action_loss(network(batch["features"]).float(), batch["target"])}

    # Features are far cheaper to make a batch at a time.
    examples = chain.from_iterable(iter(prepare, None))
    task = StreamTask(network, lambda: next(examples), loss)
    train(task, Schedule(steps, _BATCH, 5e-3, workers=0), folder, stream)


def _augmented(rng: np.random.Generator, keypoints: Floats) -> Floats:
    """Mirror, stretch and shear each window, and move its scores about the visibility threshold."""
    mirrored = rng.random(len(keypoints)) < 0.5
    keypoints[mirrored] = keypoints[mirrored][:, :, MIRRORED_JOINTS[17]] * (-1, 1, 1)
    warps = np.eye(2) + rng.normal(0, 0.08, (len(keypoints), 1, 2, 2))
    keypoints[..., :2] = keypoints[..., :2] @ warps
    keypoints[..., 2] += rng.normal(0, 0.05, keypoints.shape[:-1])
    # The pose network is less sure of strangers than of the people that it has learnt from.
    keypoints[..., 2] -= 0.25 * rng.random((len(keypoints), 1, 1)) ** 3
    return keypoints
