"""Training a narrow YOWOv2."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ...models.channel_attention import ChannelAttention
from ...models.elan import ElanConfig
from ...models.shufflenet import ShuffleNet3d, ShuffleNetConfig
from ...models.yowov2 import YowoV2, YowoV2Config
from ...runtime.imaging import resize_frame
from ...runtime.results import Floats, Image, Ints
from ...scenes import LABELS, Scene
from ..loop import fit
from ..losses import NO_LABEL, detection_loss, grid_cells, single_actions
from .replay import Replay
from .shots import FIRST_TRAINING_SEED, Studio, recolour
from .shots import SIZE_HW as SHOT_HW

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
_FALSE_ALARMS_A_BATCH = 4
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


def train_on_stills(network: YowoV2, studio: Studio, rng: np.random.Generator, steps: int) -> None:
    """Teach appearance with the clip branch switched off, at half the cost of a sample."""
    stills = Replay(rng, lambda: _clips(studio, rng, 1, shot_frames=4, step=14), 5, capacity=6000)
    cells = grid_cells(SIZE_HW, network.strides)
    no_motion = torch.zeros(_BATCH, _clip_branch(network).width, SIZE_HW[0] // 32, SIZE_HW[1] // 32)

    def next_loss() -> Tensor:
        clips, boxes, labels = _batch(rng, stills)
        cls_features, reg_features = network.backbone_2d(clips[:, :, -1])
        raw = network.fuse(cls_features, reg_features, no_motion)
        terms = detection_loss(raw, cells, boxes, single_actions(labels, len(LABELS)))
        return torch.stack(list(terms.values())).sum()

    fit(network, next_loss, steps, learning_rate=6e-3, final_share=0.4)


def train_on_clips(
    network: YowoV2,
    studio: Studio,
    rng: np.random.Generator,
    steps: int,
    false_alarms: Sequence[_Clip] = (),
    learning_rate: float = 3.5e-3,
) -> None:
    store = Replay(rng, lambda: _clips(studio, rng, CLIP_FRAMES, shot_frames=18), 2.2, 3000)
    cells, branch = grid_cells(SIZE_HW, network.strides), _clip_branch(network)

    def next_loss() -> Tensor:
        clips, boxes, labels = _batch(rng, store, false_alarms)
        # The same as network(clips), with each part in the memory layout that suits it on a CPU.
        volume = branch.maxpool(branch.conv1.eval()(clips)).contiguous()
        key_frames = clips[:, :, -1].contiguous(memory_format=torch.channels_last)
        cls_features, reg_features = network.backbone_2d(key_frames)
        raw = network.fuse(cls_features, reg_features, branch.features(volume).mean(2))
        terms = detection_loss(raw, cells, boxes, single_actions(labels, len(LABELS)))
        return torch.stack(list(terms.values())).sum()

    fit(network, next_loss, steps, learning_rate)


def find_false_alarms(network: YowoV2, rng: np.random.Generator, rooms: int) -> list[_Clip]:
    """The tenth of `rooms` empty scenes in which the network comes nearest to seeing someone."""
    stills, scores = [], []
    for seed in rng.integers(FIRST_TRAINING_SEED, 2**31, rooms).tolist():
        stills.append(resize_frame(Scene(seed, people=0).render(0), SIZE_HW, "bicubic")[None])
        clip = torch.tensor(stills[-1]).float().permute(3, 0, 1, 2).expand(-1, CLIP_FRAMES, -1, -1)
        with torch.no_grad():
            scores.append(network.eval()(clip[None])[..., 0].max().item())
    nobody = np.empty((0, 4), np.float32), np.empty(0, np.int64)
    worst = np.argsort(scores)[-math.ceil(rooms / 10) :]
    return [_Clip(stills[index].repeat(CLIP_FRAMES, axis=0), *nobody) for index in worst]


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


def _clips(
    studio: Studio, rng: np.random.Generator, length: int, shot_frames: int, step: int = 1
) -> list[_Clip]:
    shot = studio.shoot(shot_frames, step)
    frames = np.stack([resize_frame(frame, SIZE_HW, "bicubic") for frame in shot.frames])
    if rng.random() < 0.3:
        noise = rng.integers(0, rng.integers(2, 12), frames.shape, np.uint8)
        frames = np.minimum(frames, 255 - noise) + noise
    boxes = shot.boxes_xyxy * np.tile(np.divide(SIZE_HW, SHOT_HW)[::-1], 2).astype(np.float32)
    return [
        _Clip(frames[last - length + 1 : last + 1], boxes[last], shot.labels[last])
        for last in range(length - 1, shot_frames)
        if shot.trusted[last]
    ]


def _batch(
    rng: np.random.Generator, store: Replay[_Clip], false_alarms: Sequence[_Clip] = ()
) -> tuple[Tensor, Tensor, Tensor]:
    count = _FALSE_ALARMS_A_BATCH if false_alarms else 0
    clips = [_augmented(rng, store.draw()) for _ in range(_BATCH - count)]
    clips += [
        _augmented(rng, false_alarms[int(rng.integers(len(false_alarms)))]) for _ in range(count)
    ]
    people = max(1, *(len(clip.labels) for clip in clips))
    boxes = np.zeros((_BATCH, people, 4), np.float32)
    labels = np.full((_BATCH, people), NO_LABEL)
    for row, clip in enumerate(clips):
        boxes[row, : len(clip.labels)] = clip.boxes_xyxy
        labels[row, : len(clip.labels)] = clip.labels
    pixels = torch.from_numpy(np.stack([clip.frames for clip in clips])).float()
    return pixels.permute(0, 4, 1, 2, 3), torch.from_numpy(boxes), torch.from_numpy(labels)


def _augmented(rng: np.random.Generator, clip: _Clip) -> _Clip:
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
    return _Clip(recolour(rng, shifted, 0.6), boxes, clip.labels)
