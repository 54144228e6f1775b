"""Flesh and clothes: a figure is a depth-sorted set of shaded, tapered capsules."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from .body import (
    ANKLE,
    ELBOW,
    EYE,
    HAIR,
    HEAD,
    HIP,
    KNEE,
    NECK,
    NOSE,
    PELVIS,
    POINTS,
    SHOULDER,
    TOE,
    WRIST,
    Build,
    Floats,
)
from .paint import SUBPIXEL_BITS, Image, fixed_point, random_colour

_ARC = np.linspace(-np.pi / 2, np.pi / 2, 7)
_CAPS = np.exp(1j * np.stack([_ARC + np.pi, _ARC]))
_SKINS = np.array([[250.0, 212.0, 185.0], [84.0, 54.0, 38.0]])
_HAIRS = np.array([[22, 20, 20], [30, 24, 22], [72, 46, 28], [176, 136, 72], [170, 168, 165]])
_SMALLEST_SHADED_PX = 1.2


class Figure:
    """A body's looks. `light` is the RGB gain of the scene's lighting."""

    def __init__(self, rng: np.random.Generator, light: Floats) -> None:
        self.build = Build.random(rng)
        self.height = rng.uniform(0.88, 1.06)
        ends, radii, colours, biases = zip(*_dress(rng, self.build), strict=True)
        self._ends = np.array(ends)
        self._radii = np.array(radii)
        self._biases = np.array(biases)
        lit = np.array(colours) * light
        self._shadows = (lit * rng.uniform(0.62, 0.85)).clip(0, 255).tolist()
        self._colours = (lit + 4).clip(0, 255).tolist()
        self._towards_light = np.exp(1j * rng.uniform(-np.pi, 0))

    def box(self, points: Floats, scale: float) -> Floats:
        """The xyxy box round the figure whose `points` (x, y, depth) and height are in pixels."""
        centres, radii = self._ends @ points[:, :2], self._radii[..., None] * scale
        return np.concatenate([(centres - radii).min((0, 1)), (centres + radii).max((0, 1))])

    def draw(self, image: Image, points: Floats, scale: float) -> None:
        ends = self._ends @ points
        centres, radii = ends[..., 0] + 1j * ends[..., 1], self._radii * scale
        outlines = _capsules(centres, radii)
        highlights = _capsules(centres + 0.22 * radii * self._towards_light, 0.7 * radii)
        shaded = (radii[:, 0] > _SMALLEST_SHADED_PX).tolist()
        for part in np.argsort(ends[..., 2].mean(1) + self._biases * scale).tolist():
            cv2.fillConvexPoly(
                image, outlines[part], self._shadows[part], cv2.LINE_AA, SUBPIXEL_BITS
            )
            if shaded[part]:
                cv2.fillConvexPoly(
                    image, highlights[part], self._colours[part], cv2.LINE_AA, SUBPIXEL_BITS
                )


def _capsules(centres: NDArray[np.complex128], radii: Floats) -> NDArray[np.int32]:
    """Polygons round pairs of circles, whose centres are x + iy."""
    heading = np.exp(1j * np.angle(centres[:, 1] - centres[:, 0]))
    # OpenCV's antialiasing spills about half a pixel outside a polygon.
    radii = np.maximum(radii - 0.5, 0.05)
    rim = centres[..., None] + radii[..., None] * heading[:, None, None] * _CAPS
    return fixed_point(rim.view(np.float64).reshape(len(rim), -1, 2))


_Part = tuple[tuple[Floats, Floats], tuple[float, float], Floats, float]
"""Both ends as weights on the body's points, their radii, the colour and a nudge in depth."""


def _dress(rng: np.random.Generator, build: Build) -> list[_Part]:
    at, girth = np.eye(POINTS), build.girth
    skin = _SKINS[0] + (_SKINS[1] - _SKINS[0]) * rng.random()
    hair = _HAIRS[rng.integers(len(_HAIRS))].astype(np.float64)
    shirt, trim = random_colour(rng), random_colour(rng)
    trousers = random_colour(rng) * rng.choice((0.25, 0.55, 1.0))
    shoes = skin if rng.random() < 0.25 else random_colour(rng) * rng.choice((0.25, 1.0))
    sleeve = shirt if rng.random() < 0.5 else skin
    shin = trousers if rng.random() < 0.8 else skin
    parts: list[_Part] = []

    def add(a: Floats, b: Floats, ra: float, rb: float, colour: Floats, bias: float = 0) -> None:
        parts.append(((a, b), (ra, rb), colour, bias))

    chest, waist = 0.85 * at[NECK] + 0.15 * at[PELVIS], 0.15 * at[NECK] + 0.85 * at[PELVIS]
    for side in (0, 1):
        shoulder, elbow, wrist = at[SHOULDER + side], at[ELBOW + side], at[WRIST + side]
        hip, knee, ankle = at[HIP + side], at[KNEE + side], at[ANKLE + side]
        add(hip, knee, 0.05 * girth, 0.037 * girth, trousers, -0.02)
        add(knee, ankle, 0.036 * girth, 0.025 * girth, shin, -0.02)
        add(ankle, at[TOE + side], 0.024, 0.019, shoes, -0.02)
        flank = 0.6 * shoulder + 0.4 * (1.3 * chest - 0.3 * at[NECK])
        add(flank, 0.8 * hip + 0.2 * flank, 0.047 * girth, 0.044 * girth, shirt)
        add(shoulder, elbow, 0.032 * girth, 0.026 * girth, shirt, 0.01)
        add(elbow, wrist, 0.025 * girth, 0.019 * girth, sleeve, 0.012)
        add(wrist, 1.25 * wrist - 0.25 * elbow, 0.02, 0.019, skin, 0.014)
        add(at[EYE + side], at[EYE + side], 0.007, 0.007, _HAIRS[0] * 1.0, 0.02)
    add(chest, waist, 0.062 * girth, 0.06 * girth, shirt, 0.02)
    if rng.random() < 0.4:
        left, right = at[HIP] - at[PELVIS], at[HIP + 1] - at[PELVIS]
        for level in rng.uniform(0, 1, rng.integers(1, 4)):
            centre = waist + (chest - waist) * level
            add(centre + left, centre + right, 0.016, 0.016, trim, 0.05)
    add(at[NECK], at[HEAD], 0.025, 0.025, skin)
    add(at[HEAD], 0.88 * at[HEAD] + 0.12 * at[NECK], 0.052, 0.047, skin, 0.02)
    add(at[NOSE], at[NOSE], 0.01, 0.01, skin, 0.02)
    length = rng.choice((0.0, 0.6), p=(0.7, 0.3))
    add(at[HAIR], at[HAIR] + length * (at[NECK] - at[HEAD]), 0.054, 0.052, hair, 0.02)
    return parts
