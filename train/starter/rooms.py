"""Endless empty rooms, put together from photographs, textures and furniture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np

from ...runtime.results import Image
from ...scenes import Scene
from .assets import Assets
from .compositing import Matrix, cloth_colour, paste, placement, recolour, warp

FIRST_TRAINING_SEED = 1_000_000
"""Scenes with lower seeds are never trained on."""

SIZE_HW = (180, 320)
SIZE_XY = np.array(SIZE_HW[::-1])
SCENE_S = 8.0

Item = TypeVar("Item")


class Rooms:
    """A few real rooms are too few to generalise from, so no two of these are alike."""

    def __init__(self, rng: np.random.Generator, assets: Assets) -> None:
        self._rng, self._furniture = rng, assets.furniture
        homes = [clip.room for clip in assets.footage]
        self._views = [views for views in (assets.photographs, homes) if views]
        self._textures = assets.textures or homes

    def scene(self, people: int) -> Scene:
        seed = int(self._rng.integers(FIRST_TRAINING_SEED, 2**62))
        return Scene(seed, duration_s=SCENE_S, size_hw=SIZE_HW, people=people)

    def room(self) -> Image:
        rng = self._rng
        if not self._views:
            return self.scene(0).render(0)
        room = self._view() if rng.random() < 0.85 else self._wall_and_floor()
        for _ in range(rng.integers(4)):
            self._scatter(room, self._scrap())
        for _ in range(rng.integers(8) if self._furniture else 0):
            self._scatter(room, self.thing())
        return room

    def thing(self) -> Image:
        """An RGBA picture of anything but a person."""
        rng = self._rng
        if not self._furniture:
            return self._scrap()
        rgba = pick(rng, self._furniture).copy()
        rgb = np.ascontiguousarray(rgba[..., :3])
        if rng.random() < 0.5:
            # Most of the models are white, and real furniture is not.
            rgb = np.asarray(cv2.multiply(rgb, self.cloth(rgba.shape[:2]), scale=1 / 170), np.uint8)
        rgba[..., :3] = recolour(rng, rgb, 0.8, hue_odds=0.4)
        return rgba

    def cloth(self, size_hw: tuple[int, ...]) -> Image:
        """A plain or patterned fill."""
        rng, size_hw = self._rng, (size_hw[0], size_hw[1])
        pattern, strength = self._part_of(self._textures, size_hw), rng.random() ** 3
        offset = cloth_colour(rng) - strength * np.array(cv2.mean(pattern)[:3])
        return np.asarray(cv2.transform(pattern, np.c_[np.eye(3) * strength, offset]), np.uint8)

    def anywhere(self, rgba: Image) -> Matrix:
        rng = self._rng
        side = np.exp(rng.uniform(np.log(35), np.log(210)))
        zoom = side / max(rgba.shape) * rng.uniform(0.75, 1.3, 2) * (rng.choice((-1, 1)), 1)
        degrees = rng.uniform(0, 360) if rng.random() < 0.15 else 0
        centre = rng.uniform((0, 0.25), 1) * SIZE_XY
        return placement(np.divide(rgba.shape[1::-1], 2), centre, zoom, degrees)

    def _scatter(self, room: Image, rgba: Image) -> None:
        paste(room, rgba, self.anywhere(rgba))

    def _view(self) -> Image:
        views = self._views[0] if self._rng.random() < 0.7 else self._views[-1]
        return recolour(self._rng, self._part_of(views, SIZE_HW), 0.9, hue_odds=0.4)

    def _wall_and_floor(self) -> Image:
        if self._rng.random() < 0.4:
            return self.scene(0).render(0)
        room, horizon = self.cloth(SIZE_HW), self._rng.integers(50, 150)
        room[horizon:] = self._part_of(self._textures, room[horizon:].shape[:2])
        return room

    def _part_of(self, pictures: Sequence[Image], size_hw: tuple[int, ...]) -> Image:
        rng = self._rng
        picture = pick(rng, pictures)
        degrees = rng.choice((0, 90, 180, 270), p=(0.82, 0.06, 0.06, 0.06)) + rng.normal(0, 4)
        centre = rng.uniform((0.1, 0.35), (0.9, 0.7)) * picture.shape[1::-1]
        zoom = np.exp(rng.uniform(-0.4, 0.6)) * rng.uniform(0.85, 1.2, 2)
        matrix = placement(centre, np.divide(size_hw[::-1], 2), zoom, degrees)
        return warp(picture, matrix, (size_hw[0], size_hw[1]), cv2.BORDER_REFLECT)

    def _scrap(self) -> Image:
        """A heap of bedding or clothes. It also keeps a pasted edge from giving a person away."""
        rng, size_hw = self._rng, (96, 96)
        alpha = np.zeros(size_hw, np.uint8)
        reach = rng.permutation([38, rng.uniform(8, 38)])
        for _ in range(rng.integers(1, 4)):
            corners = (48 + reach * rng.uniform(-1.2, 1.2, (7, 2))).astype(np.int32)
            cv2.fillConvexPoly(alpha, cv2.convexHull(corners), [255], cv2.LINE_AA)
        fill = self._part_of(pick(rng, self._views), size_hw)
        if rng.random() < 0.5:
            fill = np.asarray(cv2.addWeighted(fill, 0.4, self.cloth(size_hw), 0.8, -30), np.uint8)
        return np.dstack([fill, alpha])


def pick(rng: np.random.Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]
