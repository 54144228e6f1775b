"""Short labelled runs of frames: generated, real, or the people of one in the other's rooms."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from ...runtime.geometry import area, iou
from ...runtime.results import Floats, Image, Ints
from ..tasks.detector.losses import NO_LABEL
from .assets import Assets
from .compositing import Matrix, moved, moved_boxes, paste, placement, warp
from .cutouts import SpriteSequence, cut_out, excerpt, posed
from .footage import FALL, FALLEN, LYING, UP, LabelledFrames
from .rooms import SCENE_S, SIZE_HW, SIZE_XY, Rooms, pick

_LEAST_IN_VIEW = 0.3
# A generated fall's label starts half-way down, and the figure has landed this much later.
_LANDING_S = 0.7


class Synthesiser:
    """Makes samples at random. `real_share` of them are not generated scenes, given any footage."""

    def __init__(
        self, rng: np.random.Generator, assets: Assets, rate_hz: float, real_share: float
    ) -> None:
        self.rng, self.rooms = rng, Rooms(rng, assets)
        self._assets, self._rate_hz = assets, rate_hz
        self._real_share = real_share if assets.footage else 0.0

    def sample(self, frames: int, step: int = 1) -> LabelledFrames:
        """`frames` frames, `step` ticks apart."""
        rng, ticks = self.rng, np.arange(frames) * step
        if rng.random() >= self._real_share:
            return self._generated(ticks)
        kind = rng.random()
        if kind < 0.08 and self._assets.bystanders:
            sample = pick(rng, self._assets.bystanders)
            # The clips are short, so they play to and fro.
            last = len(sample.frames) - 1
            rows: Ints = abs((int(rng.integers(2 * last)) + ticks) % (2 * last) - last)
            return self._reframed(LabelledFrames(*(array[rows] for array in vars(sample).values())))
        if kind < 0.35:
            clip = pick(rng, self._assets.footage)
            rows, labels = excerpt(rng, clip, ticks)
            people = clip.boxes_xyxy[rows, None], clip.keypoints[rows, None], labels[:, None]
            return self._reframed(LabelledFrames(clip.frames[rows], *people, clip.trusted[rows]))
        return self._pasted(ticks, rng.choice(4, p=(0.1, 0.25, 0.35, 0.3)))

    def _generated(self, ticks: Ints) -> LabelledFrames:
        rng = self.rng
        scene = self.rooms.scene(int(rng.choice(7, p=(0.02, 0.05, 0.13, 0.55, 0.15, 0.05, 0.05))))
        times = ticks / self._rate_hz
        times = times + rng.uniform(0, max(SCENE_S - times[-1], 0))
        room = self.rooms.room() if self._assets.footage and rng.random() < 0.3 else None
        truths = [scene.truth(time_s) for time_s in times]
        joints = np.stack([truth.keypoints for truth in truths])
        labels = np.stack([truth.labels for truth in truths])
        for tick in np.flatnonzero((labels == FALL).any(axis=1)):
            before = scene.truth(max(times[tick] - _LANDING_S, 0)).labels
            labels[tick, (labels[tick] == FALL) & (before == FALL)] = FALLEN
        sample = LabelledFrames(
            np.stack([scene.render(time_s, room) for time_s in times]),
            np.stack([truth.boxes_xyxy for truth in truths]),
            np.concatenate([joints, np.ones_like(joints[..., :1])], axis=-1),
            labels,
            np.ones(len(times), bool),
        )
        if rng.random() < (0.12 if room is None else 0.6):
            zoom = rng.uniform(1, 1.9) * np.array([rng.uniform(1, 1.35), 1])
            fixed = SIZE_XY * rng.uniform((0, 0.3), 1)
            matrix = placement(fixed, fixed, zoom)
            frames = [warp(frame, matrix, SIZE_HW, cv2.BORDER_REPLICATE) for frame in sample.frames]
            return _moved(sample, matrix, np.stack(frames))
        return sample

    def _reframed(self, sample: LabelledFrames) -> LabelledFrames:
        """Nearer, or further off and set into another room."""
        rng, size = self.rng, np.array(sample.frames.shape[2:0:-1])
        zoom = SIZE_XY / size * np.exp(rng.uniform(-0.45, 0.45)) * rng.uniform(0.85, 1.2, 2)
        share = rng.uniform((0, 0.2), 1)
        matrix = placement(share * size, share * SIZE_XY, zoom, rng.normal(0, 1.5))
        frames = np.stack([warp(f, matrix, SIZE_HW, cv2.BORDER_REPLICATE) for f in sample.frames])
        if (zoom * size < SIZE_XY).any():
            inside = warp(np.ones(size[::-1], np.uint8), matrix, SIZE_HW, cv2.BORDER_CONSTANT)
            room = self.rooms.room()
            for frame in frames:
                cv2.copyTo(room, 1 - inside, frame)
        return _moved(sample, matrix, frames)

    def _pasted(self, ticks: Ints, people: int) -> LabelledFrames:
        rng = self.rng
        frames = np.repeat(self.rooms.room()[None], len(ticks), axis=0)
        if rng.random() < 0.15:
            # Not all that moves is a person.
            thing, velocity = self.rooms.thing(), rng.normal(0, (2, 0.7))
            matrix = self.rooms.anywhere(thing)
            for frame, tick in zip(frames, ticks, strict=True):
                paste(frame, thing, matrix + np.outer(velocity * tick, (0, 0, 1)))
        boxes = np.zeros((len(ticks), people, 4), np.float32)
        keypoints = np.zeros((len(ticks), people, 17, 3), np.float32)
        labels, trusted = np.zeros((len(ticks), people), np.int64), np.ones(len(ticks), bool)
        for person, column in enumerate(rng.permutation(people)):
            if self._assets.mannequins and rng.random() < 0.5:
                sequence = posed(rng, pick(rng, self._assets.mannequins), ticks)
            else:
                sequence = cut_out(rng, self.rooms, pick(rng, self._assets.footage), ticks)
            sample = self._put_in(frames, sequence, (column + rng.uniform(0.1, 0.9)) / people)
            boxes[:, person], keypoints[:, person] = sample.boxes_xyxy[:, 0], sample.keypoints[:, 0]
            labels[:, person] = sample.labels[:, 0]
            trusted &= sample.trusted
        return LabelledFrames(frames, boxes, keypoints, labels, trusted)

    def _put_in(self, frames: Image, sequence: SpriteSequence, across: float) -> LabelledFrames:
        rng = self.rng
        boxes = np.stack([sprite.box_xyxy for sprite in sequence.sprites])
        left, top, right, bottom = np.median(boxes[sequence.trusted], axis=0)
        close_up = bottom - top > right - left and rng.random() < 0.2
        zoom = np.exp(rng.uniform(0.3, 0.75) if close_up else rng.uniform(-0.5, 0.3))
        height = zoom * (bottom - top)
        # Someone near the camera keeps their head in view, and loses their legs.
        feet = max(rng.uniform(0.5, 1.05) * SIZE_HW[0], height + rng.uniform(-8, 30))
        matrix = placement(
            np.array([(left + right) / 2, bottom]),
            np.array([across * SIZE_HW[1], feet]),
            zoom * np.array([rng.uniform(0.85, 1.4), 1]),
        )
        for frame, sprite in zip(frames, sequence.sprites, strict=True):
            paste(frame, sprite.rgba, np.c_[matrix[:, :2], moved(sprite.corner_xy, matrix)])
        keypoints = np.stack([sprite.keypoints for sprite in sequence.sprites])
        people = boxes[:, None], keypoints[:, None], sequence.labels[:, None]
        return _moved(LabelledFrames(frames, *people, sequence.trusted), matrix, frames)


def _moved(sample: LabelledFrames, matrix: Matrix, frames: Image) -> LabelledFrames:
    """The labels of `sample`, moved by `matrix` to suit `frames`."""
    whole: Floats = moved_boxes(sample.boxes_xyxy, matrix)
    boxes = whole.clip(0, np.tile(SIZE_XY, 2)).astype(np.float32)
    in_view = iou(boxes, whole)
    boxes[(in_view < _LEAST_IN_VIEW) | (area(boxes) < 16)] = 0
    keypoints = sample.keypoints.astype(np.float32)
    keypoints[..., :2] = moved(keypoints[..., :2], matrix)
    down = np.isin(sample.labels, (FALL, FALLEN, LYING, NO_LABEL))
    labels = np.where(in_view > 0.55, sample.labels, np.where(down, NO_LABEL, UP))
    return replace(sample, frames=frames, boxes_xyxy=boxes, keypoints=keypoints, labels=labels)
