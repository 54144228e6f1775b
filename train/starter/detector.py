"""Training a narrow YOWOv2."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ...models.layers import ChannelAttention
from ...models.shufflenet import ShuffleNet3d, ShuffleNetConfig
from ...models.yowov2 import YowoV2, YowoV2Config
from ...models.yowov2_image import ElanConfig
from ...runtime.preprocess.host import resize_frame
from ...runtime.results import Floats, Image, Ints
from ...scenes import LABELS
from ..loop import train
from ..task import Batch, Example, Schedule
from ..tasks.detector.losses import detection_loss, grid_cells
from .compositing import recolour
from .footage import ACTIONS
from .rooms import SIZE_HW as SAMPLE_HW
from .rooms import pick
from .synthesis import Synthesiser
from .task import ReplayBuffer, StreamTask

SIZE_HW = (96, 160)
CLIP_FRAMES = 8
CONFIG = YowoV2Config(
    classes=len(LABELS),
    backbone_2d=ElanConfig(large=False, stem=8),
    backbone_3d=ShuffleNetConfig(stem=8, widths=(24, 48, 32), depths=(1, 1, 2)),
    pyramid_width=16,
    feature_width=24,
    head_width=24,
)

_BATCH = 24
_FALSE_ALARM_SHARE = 0.12
_SHIFT_PX = 8


@dataclass(frozen=True)
class _Clip:
    """Frames at the network's size, and the people in the last one."""

    frames: Image
    boxes_xyxy: Floats
    labels: Ints


def new_detector() -> YowoV2:
    network = YowoV2(CONFIG)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            # Start at the priors: few cells hold a person, who is taller than a cell.
            if name.startswith(("conf_preds", "cls_preds")) and name.endswith("bias"):
                parameter.fill_(-4.0 if name.startswith("conf") else -1.6)
            # Training on stills sees no motion, and must not be upset when motion first arrives.
            if name.endswith("fuse_convs.0.convs.0.weight"):
                parameter[:, CONFIG.feature_width :] = 0
        for level, stride in enumerate(network.strides):
            box = [0, 0, math.log(24 / stride), math.log(44 / stride)]
            network.get_parameter(f"reg_preds.{level}.bias").copy_(torch.tensor(box))
        for module in network.modules():
            # The attention's softmax is close to a hard choice, which rounding to INT8 can flip.
            if isinstance(module, ChannelAttention):
                module.gamma.requires_grad_(False).fill_(0.05)
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
        _fix_motion_stem(_clip_branch(network))
    return network


def train_on_stills(network: YowoV2, synth: Synthesiser, steps: int, folder: Path) -> None:
    """Learn appearance with the clip branch switched off, which makes a sample cheaper."""
    rng = synth.rng
    stills = ReplayBuffer(rng, lambda: _clips(synth, 1, sample_frames=1), 5, capacity=2000)
    cells = grid_cells(SIZE_HW, network.strides)

    def loss(batch: Batch) -> dict[str, Tensor]:
        raw = _without_motion(network, batch["frames"][:, -1])
        return detection_loss(raw.float(), cells.to(raw.device), batch["boxes"], batch["actions"])

    task = StreamTask(network, lambda: _example(rng, stills.draw()), loss)
    train(task, Schedule(steps, _BATCH, 4e-3, final_share=0.5, workers=0), folder, "stills")


def train_on_clips(
    network: YowoV2,
    synth: Synthesiser,
    steps: int,
    folder: Path,
    false_alarms: Sequence[_Clip],
) -> None:
    rng = synth.rng
    buffer = ReplayBuffer(
        rng, lambda: _clips(synth, CLIP_FRAMES, sample_frames=12), 2.5, capacity=2000
    )
    cells, branch = grid_cells(SIZE_HW, network.strides), _clip_branch(network)

    def draw() -> Example:
        is_empty = rng.random() < _FALSE_ALARM_SHARE
        return _example(rng, pick(rng, false_alarms) if is_empty else buffer.draw())

    def loss(batch: Batch) -> dict[str, Tensor]:
        clips = batch["frames"].float().permute(0, 4, 1, 2, 3)
        # The same as network(clips), with each part in the memory layout that suits it on a CPU.
        volume = branch.maxpool(branch.conv1(clips)).contiguous()
        key_frames = clips[:, :, -1].contiguous(memory_format=torch.channels_last)
        cls, reg = network.backbone_2d(key_frames)
        raw = network.fuse(cls, reg, branch.features(volume).mean(2))
        return detection_loss(raw.float(), cells.to(raw.device), batch["boxes"], batch["actions"])

    schedule = Schedule(steps, _BATCH, 2.2e-3, workers=0)
    train(StreamTask(network, draw, loss), schedule, folder, "clips")


@torch.no_grad()
def find_false_alarms(network: YowoV2, synth: Synthesiser, rooms: int) -> list[_Clip]:
    """The sixth of `rooms` empty rooms in whose stills the network comes nearest to a person."""
    stills = np.stack([resize_frame(synth.rooms.room(), SIZE_HW, "bicubic") for _ in range(rooms)])
    batches = torch.from_numpy(stills).split(_BATCH)
    scores = [_without_motion(network.eval(), images)[..., 0].amax(1) for images in batches]
    worst = stills[torch.cat(scores).topk(math.ceil(rooms / 6)).indices.numpy()]
    nobody = np.empty((0, 4), np.float32), np.empty(0, np.int64)
    return [_Clip(still[None].repeat(CLIP_FRAMES, axis=0), *nobody) for still in worst]


def _without_motion(network: YowoV2, images: Tensor) -> Tensor:
    shape = len(images), _clip_branch(network).width, SIZE_HW[0] // 32, SIZE_HW[1] // 32
    cls, reg = network.backbone_2d(images.float().permute(0, 3, 1, 2))
    return network.fuse(cls, reg, torch.zeros(shape, device=images.device))


def _clip_branch(network: YowoV2) -> ShuffleNet3d:
    branch = network.backbone_3d[0]
    assert isinstance(branch, ShuffleNet3d)
    return branch


def _fix_motion_stem(branch: ShuffleNet3d) -> None:
    """Set the first 3D layer to frame differences and edges, and freeze it.

    Its gradient would cost a third of each step, only to find much the same filters.
    """
    blur = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([1.0, 2, 1])) / 16
    filters = torch.zeros(4, 3, 3, 3, 3)
    for colour in range(3):
        filters[colour, colour, 0], filters[colour, colour, 1] = -blur, blur
    filters[3, :, 1] = -blur
    filters[3, :, 1, 1, 1] += 1
    branch.conv1.requires_grad_(False)
    branch.conv1.get_parameter("0.weight").copy_(torch.cat([filters, -filters]) / 32)
    # Differences of a few grey levels are noise.
    branch.conv1.get_parameter("1.bias").fill_(-3 / 32)


def _clips(synth: Synthesiser, length: int, sample_frames: int) -> list[_Clip]:
    rng, sample = synth.rng, synth.sample(sample_frames)
    frames = np.stack([resize_frame(frame, SIZE_HW, "bicubic") for frame in sample.frames])
    if rng.random() < 0.2:
        # Pasted people are softer or sharper than their rooms, and blur hides that.
        sigma = rng.uniform(0.4, 0.8)
        frames = np.stack([cv2.GaussianBlur(frame, (3, 3), sigma) for frame in frames])
    if rng.random() < 0.3:
        noise = rng.integers(0, rng.integers(2, 12), frames.shape, np.uint8)
        frames = np.minimum(frames, 255 - noise) + noise
    boxes = sample.boxes_xyxy * np.tile(np.divide(SIZE_HW, SAMPLE_HW)[::-1], 2).astype(np.float32)
    return [
        _Clip(frames[last - length + 1 : last + 1], boxes[last], sample.labels[last])
        for last in range(length - 1, sample_frames)
        if sample.trusted[last]
    ]


def _example(rng: np.random.Generator, clip: _Clip) -> Example:
    (height, width), frames, boxes = SIZE_HW, list(clip.frames), clip.boxes_xyxy
    if len(frames) > 1 and rng.random() < 0.1:
        # At the start of a video, the runtime repeats the first frame.
        first = int(rng.integers(1, len(frames)))
        frames[:first] = [frames[first]] * first
    if rng.random() < 0.5:
        frames = [cv2.flip(frame, 1) for frame in frames]
        boxes = boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
    x, y = rng.integers(0, 2 * _SHIFT_PX + 1, 2)
    margins = (_SHIFT_PX,) * 4
    padded = (cv2.copyMakeBorder(frame, *margins, cv2.BORDER_REPLICATE) for frame in frames)
    shifted = np.stack([frame[y : y + height, x : x + width] for frame in padded])
    present = (boxes[:, 2:] > boxes[:, :2]).all(axis=1, keepdims=True)
    boxes = (boxes + _SHIFT_PX - (x, y, x, y)).clip(0, (width, height) * 2) * present
    return {
        "frames": recolour(rng, shifted, 0.7),
        # The padding keeps a batch of empty rooms from having no column for people.
        "boxes": np.pad(boxes, ((0, 1), (0, 0))).astype(np.float32),
        "actions": np.pad(ACTIONS[clip.labels], ((0, 1), (0, 0))),
    }
