"""Short labelled runs of frames: generated, real, or the people of one in the other's rooms."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.geometry import area, iou
from ...runtime.results import Floats, Image, Ints
from ...scenes import LABELS, Scene
from ..losses import NO_LABEL
from .footage import RealClip

FIRST_TRAINING_SEED = 1_000_000
"""Scenes with lower seeds are never trained on."""

SIZE_HW = (180, 320)
_SIZE_XY = np.array(SIZE_HW[::-1])
_SCENE_S = 8.0
_LEAST_IN_VIEW = 0.3


@dataclass(frozen=True)
class Shot:
    """Arrays are [frames, people, ...]. Someone out of view has an empty box."""

    frames: Image
    boxes_xyxy: Floats
    keypoints: Floats
    """x, y and whether the joint is known."""
    labels: Ints
    trusted: NDArray[np.bool_]
    """[frames]: whether everyone's box can be believed."""


class Studio:
    """Makes shots at random. `real_share` of them show real people, if there is footage."""

    def __init__(
        self, rng: np.random.Generator, footage: list[RealClip], rate_hz: float, real_share: float
    ) -> None:
        self._rng, self._footage, self._rate_hz = rng, footage, rate_hz
        self._real_share = real_share if footage else 0.0

    def shoot(self, frames: int, step: int = 1) -> Shot:
        """`frames` frames, `step` ticks apart."""
        rng, ticks = self._rng, np.arange(frames) * step
        if rng.random() >= self._real_share:
            return self._generated(ticks)
        if rng.random() < 0.35:
            return self._real(ticks)
        return self._pasted(ticks, rng.choice(4, p=(0.15, 0.2, 0.4, 0.25)))

    def _scene(self, people: int) -> Scene:
        seed = int(self._rng.integers(FIRST_TRAINING_SEED, 2**62))
        return Scene(seed, duration_s=_SCENE_S, size_hw=SIZE_HW, people=people)

    def _generated(self, ticks: Ints) -> Shot:
        rng = self._rng
        scene = self._scene(int(rng.choice(7, p=(0.02, 0.05, 0.13, 0.55, 0.15, 0.05, 0.05))))
        times = ticks / self._rate_hz
        times = times + rng.uniform(0, max(_SCENE_S - times[-1], 0))
        room = self._room() if self._footage and rng.random() < 0.25 else None
        truths = [scene.truth(time_s) for time_s in times]
        joints = np.stack([truth.keypoints for truth in truths])
        shot = Shot(
            np.stack([scene.render(time_s, room) for time_s in times]),
            np.stack([truth.boxes_xyxy for truth in truths]),
            np.concatenate([joints, np.ones_like(joints[..., :1])], axis=-1),
            np.stack([truth.labels for truth in truths]),
            np.ones(len(times), bool),
        )
        if rng.random() < (0.15 if room is None else 0.6):
            zoom = rng.uniform(1, 1.9) * np.array([rng.uniform(1, 1.35), 1])
            return _warped(shot, zoom, (1 - zoom) * _SIZE_XY * rng.uniform((0, 0.4), 1))
        return shot

    def _excerpt(self, ticks: Ints) -> tuple[Shot, Image]:
        """Part of a real clip, at its own size, and its mattes."""
        rng = self._rng
        clip = self._footage[rng.integers(len(self._footage))]
        # Falls matter most, and the fewest of their boxes are trusted.
        odds = clip.trusted * np.where(clip.labels == LABELS.index("fall"), 3.0, 1.0)
        anchor = rng.choice(len(odds), p=odds / odds.sum())
        ticks = np.rint((ticks - rng.choice(ticks[len(ticks) // 2 :])) * rng.uniform(0.8, 1.4))
        rows = (anchor + ticks.astype(int)).clip(0, len(odds) - 1)
        boxes, keypoints = clip.boxes_xyxy[rows, None], clip.keypoints[rows, None]
        shot = Shot(
            clip.frames[rows], boxes, keypoints, clip.labels[rows, None], clip.trusted[rows]
        )
        return shot, clip.mattes[rows]

    def _real(self, ticks: Ints) -> Shot:
        rng, (shot, _) = self._rng, self._excerpt(ticks)
        size = np.array(shot.frames.shape[2:0:-1])
        zoom = _SIZE_XY / size * rng.uniform(0.7, 1.4) * rng.uniform(0.85, 1.2, 2)
        return _warped(shot, zoom, (_SIZE_XY - size * zoom) * rng.uniform((0, 0.3), 1))

    def _pasted(self, ticks: Ints, people: int) -> Shot:
        """Real people, cut out and recoloured, so that no room gives them away."""
        rng = self._rng
        room = self._room() if not people or rng.random() < 0.7 else self._scene(0).render(0)
        frames = np.repeat(room[None], len(ticks), axis=0)
        boxes = np.zeros((len(ticks), people, 4), np.float32)
        keypoints = np.zeros((len(ticks), people, 17, 3), np.float32)
        labels, trusted = np.zeros((len(ticks), people), np.int64), np.ones(len(ticks), bool)
        for person, column in enumerate(rng.permutation(people)):
            shot, mattes = self._excerpt(ticks)
            box = np.median(shot.boxes_xyxy[shot.trusted, 0], axis=0)
            zoom = (
                rng.uniform(0.55, 1.25) * 180 / mattes.shape[1] * rng.uniform((0.85, 1), (1.4, 1))
            )
            feet = ((column + rng.uniform(0.2, 0.8)) / people, rng.uniform(0.65, 1.05)) * _SIZE_XY
            shift = feet - zoom * ((box[0] + box[2]) / 2, box[3])
            shot = _warped(shot, zoom, shift)
            colours = _recolouring(rng, 1.0)
            for frame, source, matte in zip(frames, shot.frames, mattes, strict=True):
                alpha = _warp(matte, zoom, shift, cv2.BORDER_CONSTANT)
                x, y, width, height = cv2.boundingRect(alpha)
                if width:
                    part = np.s_[y : y + height, x : x + width]
                    weight = alpha[part].astype(np.float32) / 255
                    tinted = cv2.transform(source[part], colours)
                    frame[part] = cv2.blendLinear(tinted, frame[part], weight, 1 - weight)
            boxes[:, person], keypoints[:, person] = shot.boxes_xyxy[:, 0], shot.keypoints[:, 0]
            labels[:, person] = shot.labels[:, 0]
            trusted &= shot.trusted
        return Shot(frames, boxes, keypoints, labels, trusted)

    def _room(self) -> Image:
        """A patchwork of the empty real rooms: three alone are too few to generalise from."""
        rng, room = self._rng, self._view()
        for _ in range(rng.integers(4)):
            (x, y), (width, height) = rng.integers(_SIZE_XY - 30), rng.integers(20, _SIZE_XY * 0.6)
            room[y : y + height, x : x + width] = self._view()[y : y + height, x : x + width]
        return room

    def _view(self) -> Image:
        rng = self._rng
        room = self._footage[rng.integers(len(self._footage))].room
        angle = rng.choice((0, 90, 180, 270), p=(0.7, 0.1, 0.1, 0.1)) + rng.normal(0, 6)
        centre = rng.uniform(0.2, 0.8, 2) * room.shape[1::-1]
        matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, rng.uniform(0.7, 2))
        matrix[:, 2] += _SIZE_XY / 2 - centre
        view = cv2.warpAffine(room, matrix, SIZE_HW[::-1], borderMode=cv2.BORDER_REFLECT)
        return np.asarray(cv2.transform(view, _recolouring(rng, 0.7)), np.uint8)


def recolour(rng: np.random.Generator, images: Image, strength: float) -> Image:
    """The same random change of hue, saturation, contrast and brightness to all of `images`."""
    rows = images.reshape(-1, images.shape[-2], 3)
    recoloured = cv2.transform(rows, _recolouring(rng, strength))
    return np.asarray(recoloured, np.uint8).reshape(images.shape)


def _recolouring(rng: np.random.Generator, strength: float) -> NDArray[np.float64]:
    mixing = np.eye(3)[rng.permutation(3)] if rng.random() < 0.6 else np.eye(3)
    saturation, contrast, brightness = rng.uniform(-1, 1, 3) * strength
    mixing = 1 / 3 + (mixing - 1 / 3) * (1 + 0.7 * saturation)
    gain = np.exp(0.4 * contrast + rng.normal(0, 0.08 * strength, 3))
    offset = 90 * (1 - gain) + 35 * brightness
    return np.column_stack([mixing * gain[:, None], offset])


def _warp(
    image: Image, zoom: NDArray[np.float64], shift: NDArray[np.float64], border: int
) -> Image:
    matrix = np.column_stack([np.diag(zoom), shift + (zoom - 1) / 2])
    return np.asarray(cv2.warpAffine(image, matrix, SIZE_HW[::-1], borderMode=border), np.uint8)


def _warped(shot: Shot, zoom: NDArray[np.float64], shift: NDArray[np.float64]) -> Shot:
    """The shot with every (x, y) moved to (x, y) * zoom + shift."""
    whole = shot.boxes_xyxy * np.tile(zoom, 2) + np.tile(shift, 2)
    boxes = whole.clip(0, np.tile(_SIZE_XY, 2))
    in_view = iou(boxes, whole)
    boxes[(in_view < _LEAST_IN_VIEW) | (area(boxes) < 16)] = 0
    keypoints = shot.keypoints.copy()
    keypoints[..., :2] = keypoints[..., :2] * zoom + shift
    return replace(
        shot,
        frames=np.stack([_warp(frame, zoom, shift, cv2.BORDER_REPLICATE) for frame in shot.frames]),
        boxes_xyxy=boxes.astype(np.float32),
        keypoints=keypoints,
        labels=np.where(in_view > 0.55, shot.labels, NO_LABEL),
    )
