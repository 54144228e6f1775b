"""Untrimmed scenes in which only motion tells one action from another."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from actedge.scenes.backdrop import paint_backdrop
from actedge.scenes.body import Floats
from actedge.scenes.paint import Image, random_colour

GESTURES = ("shake", "bounce", "spin", "pulse")

_SPRITE = 64
_ACTION_S = (2.0, 8.0)
_PAUSE_S = (1.0, 4.0)
_EASE_S = 0.15
_LIGHT = np.full(3, 0.3)


@dataclass(frozen=True)
class Gesture:
    label: str
    start_s: float
    end_s: float


class GestureScene:
    """A patterned disc drifts about a dim room, and now and then shakes, bounces, spins or pulses.

    Its pattern, size, angle and place are random and keep drifting, so a single frame says little
    about the class.
    """

    def __init__(self, seed: int, *, duration_s: float = 60.0, side: int = 64) -> None:
        self.seed, self.duration_s, self.side = seed, duration_s, side
        rng = np.random.default_rng([seed, 2])
        self._backdrop = paint_backdrop(rng, (side, side), rng.uniform(0.48, 0.64), _LIGHT)
        self._sprite = _paint_disc(rng)
        self._radius = rng.uniform(0.22, 0.32)
        # Of x, y, angle and log size, in that order.
        self._drift_hz, self._drift_phase = rng.uniform(0.03, 0.1, 4), rng.uniform(0, math.tau, 4)
        self.gestures: list[Gesture] = []
        self._styles: list[tuple[float, float]] = []
        start_s = rng.uniform(*_PAUSE_S)
        while (end_s := start_s + rng.uniform(*_ACTION_S)) < duration_s:
            self.gestures.append(Gesture(GESTURES[rng.integers(len(GESTURES))], start_s, end_s))
            strength = rng.uniform(0.7, 1.3) * rng.choice((-1, 1))
            self._styles.append((strength, rng.uniform(1.2, 2.0)))
            start_s = end_s + rng.uniform(*_PAUSE_S)

    def render(self, time_s: float) -> Image:
        """The RGB frame."""
        x, y, angle, log_size = self._pose(time_s)
        scale = 2 * self._radius * math.exp(log_size) * self.side / _SPRITE
        middle = (_SPRITE - 1) / 2
        placing = cv2.getRotationMatrix2D((middle, middle), math.degrees(angle), scale)
        placing[:, 2] += (np.array([x, y]) + 0.5) * self.side - middle
        disc = cv2.warpAffine(self._sprite, placing, (self.side, self.side))
        return np.asarray(disc[..., :3] + (1 - disc[..., 3:]) * self._backdrop, np.uint8)

    def _pose(self, time_s: float) -> Floats:
        waves = np.sin(math.tau * self._drift_hz * time_s + self._drift_phase)
        pose: Floats = waves * (0.12, 0.12, 0.5, 0.15)
        for gesture, (strength, rate_hz) in zip(self.gestures, self._styles, strict=True):
            elapsed_s = min(max(time_s, gesture.start_s), gesture.end_s) - gesture.start_s
            if gesture.label == "spin":
                pose[2] += 5 * strength * elapsed_s
            elif gesture.start_s < time_s < gesture.end_s:
                ease = min((gesture.end_s - time_s) / _EASE_S, 1)
                swing = strength * ease * math.sin(math.tau * rate_hz * elapsed_s)
                pose[GESTURES.index(gesture.label)] += swing * (
                    0.35 if gesture.label == "pulse" else 0.14
                )
        return pose


def _paint_disc(rng: np.random.Generator) -> Floats:
    """RGB times opacity, and opacity."""
    dark, bright = 0.6 * random_colour(rng, 0.9, 0.8), random_colour(rng, 0.3, 0.9)
    blots = cv2.resize(rng.normal(size=(3, 3)), (_SPRITE, _SPRITE), interpolation=cv2.INTER_CUBIC)
    share = (0.5 + 0.5 * np.tanh(4 * (blots - np.median(blots))))[..., None]
    from_middle = np.hypot(*(np.indices((_SPRITE, _SPRITE)) - (_SPRITE - 1) / 2))
    opacity = np.clip((_SPRITE / 2 - 1 - from_middle) / 2, 0, 1)[..., None]
    return np.dstack([(dark + share * (bright - dark)) * opacity, opacity])
