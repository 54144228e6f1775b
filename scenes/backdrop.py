"""Rooms and streets, with clutter but no people."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from .body import Floats
from .paint import SUBPIXEL_BITS, Image, fixed_point, random_colour


def paint_backdrop(
    rng: np.random.Generator, size_hw: tuple[int, int], horizon: float, light: Floats
) -> Image:
    """`horizon` is where the floor begins, as a share of the height."""
    canvas = _Canvas(size_hw)
    outdoors = rng.random() < 0.3
    (_street if outdoors else _wall)(canvas, rng, horizon)
    _floor(canvas, rng, horizon)
    for _ in range(rng.integers(3, 9)):
        furnish = _CLUTTER[rng.integers(len(_CLUTTER))]
        furnish(canvas, rng, rng.random(), horizon + rng.uniform(0, 0.07))

    # Broad patches of light, times a finer grain.
    patches = cv2.resize(rng.uniform(0.78, 1.1, (3, 4)), (96, 54), interpolation=cv2.INTER_CUBIC)
    gain = patches * rng.normal(1, rng.uniform(0, 0.035), patches.shape)
    shading = cv2.resize((gain[..., None] * light * 128).astype(np.uint8), size_hw[::-1])
    return np.asarray(cv2.multiply(canvas.image, shading, scale=1 / 128), np.uint8)


class _Canvas:
    """Draws in shares of the image's width and height, so that every size shows the same."""

    def __init__(self, size_hw: tuple[int, int]) -> None:
        self.image = np.zeros((*size_hw, 3), np.uint8)
        self._size_xy = np.array(size_hw[::-1])

    def polygon(self, corners: Sequence[tuple[float, float]] | Floats, colour: Floats) -> None:
        points = fixed_point(np.asarray(corners) * self._size_xy)
        cv2.fillConvexPoly(self.image, points, colour.tolist(), cv2.LINE_AA, SUBPIXEL_BITS)

    def box(self, x: float, bottom: float, width: float, height: float, colour: Floats) -> None:
        left, right, top = x - width / 2, x + width / 2, bottom - height
        self.polygon([(left, top), (right, top), (right, bottom), (left, bottom)], colour)

    def blob(self, x: float, y: float, radius: float, colour: Floats) -> None:
        self.polygon(_CIRCLE * radius + (x, y), colour)


_ANGLES = np.linspace(0, 2 * np.pi, 18, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES) * 9 / 16, np.sin(_ANGLES)], axis=1)


def _wall(canvas: _Canvas, rng: np.random.Generator, horizon: float) -> None:
    wall = random_colour(rng, 0.4, 0.55)
    canvas.box(0.5, 1.1, 1.2, 1.2, wall)
    if rng.random() < 0.5:
        canvas.box(0.5, horizon, 1.2, rng.uniform(0.02, 0.2), random_colour(rng, 0.5, 0.35))
    for x in rng.random(rng.integers(1, 5)):
        width, height = rng.uniform((0.05, 0.1), (0.2, 0.28))
        bottom = rng.uniform(0.2, horizon - 0.08)
        if rng.random() < 0.3:
            width, height, bottom = rng.uniform(0.09, 0.15), 0.85 * horizon, horizon
        canvas.box(x, bottom, width, height, random_colour(rng, 0.5))
        pane, panes = random_colour(rng, 0.6, 0.4), rng.integers(1, 4)
        pitch = (width - 0.008) / panes
        for index in np.arange(panes) - (panes - 1) / 2:
            canvas.box(x + index * pitch, bottom - 0.014, pitch - 0.008, height - 0.028, pane)


def _street(canvas: _Canvas, rng: np.random.Generator, horizon: float) -> None:
    canvas.box(0.5, 1.1, 1.2, 1.2, rng.uniform((140, 185, 215), (205, 220, 255)))
    for x in rng.random(rng.integers(3, 7)):
        width, height = rng.uniform((0.12, 0.15), (0.3, horizon))
        canvas.box(x, horizon, width, height, random_colour(rng, 0.35, 0.35))
        glass = random_colour(rng, 0.3)
        for up in np.arange(0.06, height - 0.07, 0.11):
            for across in (-0.28, 0, 0.28):
                canvas.box(x + across * width, horizon - up, 0.15 * width, 0.055, glass)


def _floor(canvas: _Canvas, rng: np.random.Generator, horizon: float) -> None:
    floor = random_colour(rng, 0.5, 0.35)
    canvas.box(0.5, 1.1, 1.2, 1.1 - horizon, floor)
    seam = floor * rng.uniform(0.7, 0.95)
    if rng.random() < 0.7:
        width = rng.choice((0.002, 0.04))
        for x in np.arange(-0.5, 0.5, rng.uniform(0.07, 0.14)):
            far, near = 0.5 + x, 0.5 + 2.2 * x
            corners = [(far, horizon), (far + width, horizon), (near + 2.2 * width, 1), (near, 1)]
            canvas.polygon(corners, seam)
    if rng.random() < 0.5:
        for depth in np.linspace(0.15, 1, 5) ** 1.6:
            canvas.box(0.5, horizon + (1 - horizon) * depth, 1.2, 0.003, seam)
    if rng.random() < 0.4:
        x, y, half = rng.uniform((0.1, horizon + 0.08, 0.1), (0.9, 0.85, 0.25))
        near = [(x + 1.2 * half, y + 0.12), (x - 1.2 * half, y + 0.12)]
        canvas.polygon([(x - half, y), (x + half, y), *near], random_colour(rng, 0.6, 0.3))


def _plant(canvas: _Canvas, rng: np.random.Generator, x: float, base: float) -> None:
    height = rng.uniform(0.12, 0.36)
    canvas.box(x, base, 0.01, height, np.array([88.0, 64.0, 42.0]))
    canvas.box(x, base, 0.04, 0.06, random_colour(rng, 0.6))
    for dx, dy in rng.normal(0, 0.1 * height, (5, 2)):
        green = rng.uniform((30, 85, 30), (90, 150, 70))
        canvas.blob(x + 0.6 * dx, base - height + dy, 0.2 * height, green)


def _table(canvas: _Canvas, rng: np.random.Generator, x: float, base: float) -> None:
    width, height = rng.uniform((0.08, 0.1), (0.25, 0.2))
    wood = random_colour(rng, 0.6)
    for side in (-0.44, 0.44):
        canvas.box(x + side * width, base, 0.01, height, wood * 0.75)
    canvas.box(x, base - height, width, 0.022, wood)
    canvas.blob(x + rng.uniform(-0.3, 0.3) * width, base - height - 0.05, 0.03, random_colour(rng))


def _shelves(canvas: _Canvas, rng: np.random.Generator, x: float, base: float) -> None:
    width, height = rng.uniform((0.06, 0.15), (0.15, 0.42))
    canvas.box(x, base, width, height, random_colour(rng, 0.5))
    for up in np.arange(0.015, height - 0.08, 0.09):
        for across in (-0.28, 0, 0.28):
            tall = rng.uniform(0.04, 0.075)
            canvas.box(x + across * width, base - up, 0.22 * width, tall, random_colour(rng))


def _sofa(canvas: _Canvas, rng: np.random.Generator, x: float, base: float) -> None:
    width, cloth = rng.uniform(0.12, 0.3), random_colour(rng, 0.7)
    canvas.box(x, base, width, 0.18, cloth * 0.8)
    canvas.box(x, base, width, 0.085, cloth)
    for side in (-0.5, 0.5):
        canvas.box(x + side * width, base, 0.025, 0.125, cloth * 0.65)


def _lamp(canvas: _Canvas, rng: np.random.Generator, x: float, base: float) -> None:
    height = rng.uniform(0.25, 0.42)
    canvas.box(x, base, rng.uniform(0.005, 0.02), height, random_colour(rng, 0.3))
    canvas.blob(x, base - height, rng.uniform(0.025, 0.05), random_colour(rng, 0.5, 0.7))


_CLUTTER = (_plant, _table, _shelves, _sofa, _lamp)
