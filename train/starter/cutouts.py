"""People to paste into a room: real ones in other clothes, and mannequins."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.results import Floats, Image, Ints
from ..tasks.detector.losses import NO_LABEL
from .compositing import moved, outline_box, placement, recolour, warp
from .footage import FALL, LYING, SIT, STAND, UP, RealClip
from .mannequins import Mannequin, Sprite, turned
from .rooms import Rooms

# Points between two joints, which stand for the skin, the top and the trousers.
_GARMENTS = (
    ((0, 0), (3, 3), (4, 4), (9, 9), (10, 10)),
    ((5, 5), (6, 6), (5, 6), (5, 7), (6, 8), (5, 11), (6, 12), (5, 12)),
    ((11, 13), (12, 14), (13, 13), (14, 14), (13, 15), (14, 16)),
)
_CLOTH_HW = (48, 48)
_ACTS = ("stay", "glide", "lie", "topple", "rise")


@dataclass(frozen=True)
class SpriteSequence:
    """One person, with a row a frame. Standing, they would be some 130 pixels tall."""

    sprites: list[Sprite]
    labels: Ints
    trusted: NDArray[np.bool_]


def excerpt(rng: np.random.Generator, clip: RealClip, ticks: Ints) -> tuple[Ints, Ints]:
    """Rows of `clip` to stand for `ticks`, at another speed or backwards, and their labels."""
    odds = clip.trusted * np.where(clip.labels == FALL, 1.5, 1)
    anchor = rng.choice(len(odds), p=odds / odds.sum())
    backwards = rng.random() < 0.25
    speed = rng.uniform(0.8, 1.5) * (-1 if backwards else 1)
    offsets = np.rint((ticks - rng.choice(ticks[len(ticks) // 2 :])) * speed).astype(int)
    rows = (anchor + offsets).clip(0, len(odds) - 1)
    labels = clip.labels[rows]
    # Played backwards, a fall is someone getting up.
    return rows, np.where(backwards & np.isin(labels, (FALL, NO_LABEL)), LYING, labels)


def cut_out(rng: np.random.Generator, rooms: Rooms, clip: RealClip, ticks: Ints) -> SpriteSequence:
    rows, labels = excerpt(rng, clip, ticks)
    cloths = [rooms.cloth(_CLOTH_HW) if rng.random() < 0.5 else None for _ in _GARMENTS[1:]]
    light_seed = rng.integers(2**32)
    # The footage has few people who lie in full view, so some of the others are laid down.
    laid_down = np.isin(labels, (STAND, SIT)).all() and rng.random() < 0.2
    degrees = rng.choice((-1, 1)) * rng.normal(90, 12)
    sprites = {}
    for row in set(rows.tolist()):
        sprite = _dressed(clip, row, cloths)
        sprite.rgba[..., :3] = recolour(np.random.default_rng(light_seed), sprite.rgba[..., :3], 1)
        sprites[row] = _laid_down(sprite, degrees) if laid_down else sprite
    labels = np.full_like(labels, LYING) if laid_down else labels
    return SpriteSequence([sprites[row] for row in rows], labels, clip.trusted[rows])


def posed(rng: np.random.Generator, mannequin: Mannequin, ticks: Ints) -> SpriteSequence:
    """A mannequin that stays as it is, glides along, lies, topples or rises."""
    mannequin = mannequin.restyled(rng)
    facing = turned((0, 1, 0), rng.uniform(0, math.tau))
    camera = turned((1, 0, 0), rng.uniform(-0.05, 0.6))
    heading = rng.normal(rng.choice((0, math.pi)), 0.6)
    hinge = (math.sin(heading), 0, math.cos(heading))
    act = (
        "stay" if mannequin.label == LYING else rng.choice(_ACTS, p=(0.32, 0.38, 0.12, 0.12, 0.06))
    )
    progress = (ticks - rng.uniform(-3, max(ticks[-1] - 3, 0))) / rng.uniform(6, 13)
    labels, tilts = np.full(len(ticks), mannequin.label), np.zeros(len(ticks))
    if act == "lie":
        labels[:], tilts[:] = LYING, 1
    elif act == "rise":
        labels[progress < 1], tilts = LYING, 1 - progress.clip(0, 1)
    elif act == "topple":
        tilts = progress.clip(0, 1) ** 1.5
        for start, label in ((0.1, NO_LABEL), (0.6, FALL), (1.5, LYING)):
            labels[progress > start] = label
    drawn = {t: mannequin.draw(camera @ turned(hinge, t * math.pi / 2) @ facing) for t in {*tilts}}
    sprites = [drawn[tilt] for tilt in tilts]
    if act == "glide":
        labels[:] = UP
        way = np.sin(rng.uniform(0, math.tau) + ticks / 12)[:, None] * rng.normal(0, (40, 8))
        sprites = [_shifted(sprite, shift) for sprite, shift in zip(sprites, way, strict=True)]
    return SpriteSequence(sprites, labels, np.ones(len(ticks), bool))


def _dressed(clip: RealClip, row: int, cloths: list[Image | None]) -> Sprite:
    box, keypoints = clip.boxes_xyxy[row], clip.keypoints[row]
    left, top, right, bottom = np.maximum(box + np.array([-4, -4, 4, 4]), 0).astype(int)
    rgb = clip.frames[row, top:bottom, left:right].copy()
    alpha = clip.mattes[row, top:bottom, left:right]
    ys, xs = np.nonzero(alpha)
    pixels = (xs + left + 1j * (ys + top)).astype(np.complex64)
    joints = keypoints[:, 0] + 1j * keypoints[:, 1]
    distances = [
        np.abs(joints[np.array(ends)].mean(1)[:, None] - pixels).min(0) for ends in _GARMENTS
    ]
    garments = np.argmin(distances, axis=0)
    for garment, cloth in enumerate(cloths, 1):
        y, x = ys[garments == garment], xs[garments == garment]
        if cloth is not None and len(y):
            grey = rgb[y, x, 1:2].astype(np.float32)
            folds = (grey - grey.mean()).clip(-40, 40)
            rgb[y, x] = (cloth[y % _CLOTH_HW[0], x % _CLOTH_HW[1]] + folds).clip(0, 255)
    return Sprite(np.dstack([rgb, alpha]), np.array([left, top], np.float32), box, keypoints)


def _laid_down(sprite: Sprite, degrees: float) -> Sprite:
    size_xy = np.array(sprite.rgba.shape[1::-1], np.float32)
    side = math.ceil(np.hypot(*size_xy))
    matrix = placement(size_xy / 2, np.full(2, side / 2), np.array([0.9, 0.85]), degrees)
    rgba = warp(sprite.rgba, matrix, (side, side), cv2.BORDER_CONSTANT)
    keypoints = sprite.keypoints.copy()
    keypoints[:, :2] = moved(keypoints[:, :2] - sprite.corner_xy, matrix)
    return Sprite(rgba, np.zeros(2, np.float32), outline_box(rgba[..., 3]), keypoints)


def _shifted(sprite: Sprite, shift_xy: Floats) -> Sprite:
    box, keypoints = sprite.box_xyxy + np.tile(shift_xy, 2), sprite.keypoints + np.r_[shift_xy, 0]
    return Sprite(sprite.rgba, sprite.corner_xy + shift_xy, box, keypoints)
