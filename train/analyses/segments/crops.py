"""Training examples: a window of a video, at a random place in time and space."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....models.segment_detector import Modality
from ....runtime.analyses.segments.settings import SegmentSettings
from ...task import Example
from .losses import assign
from .reels import Reel


class Crops:
    """All `modalities` show one window, so that teacher and student pair up point by point."""

    def __init__(
        self,
        reels: Sequence[Reel],
        modalities: Sequence[Modality],
        settings: SegmentSettings,
        size_hw: tuple[int, int],
        classes: int,
        mirror: bool,
    ) -> None:
        self._modalities, self._settings, self._size_hw = modalities, settings, size_hw
        self._classes, self._mirror = classes, mirror
        self._ticks = settings.window_steps * settings.snippet_frames
        self._reels = [reel for reel in reels for _ in range(math.ceil(reel.ticks / self._ticks))]

    def __len__(self) -> int:
        return len(self._reels)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        reel, settings = self._reels[index], self._settings
        frames, window = settings.snippet_frames, settings.window_steps
        # Like the runtime's first and last, some windows begin with the video or overhang its end.
        spare = min(self._ticks, reel.ticks) // 4
        start = max(int(rng.integers(-spare, max(reel.ticks - self._ticks, 0) + spare + 1)), 0)
        steps = min(math.ceil((reel.ticks - start) / frames), window)

        # An action that the window cuts is taught as far as it shows: the runtime joins the pieces.
        whole = (reel.bounds - start) / frames - 0.5
        bounds = whole.clip(-0.5, steps - 0.5)
        shown = np.ptp(bounds, axis=1) >= np.minimum(np.ptp(whole, axis=1) / 2, 1)
        targets = assign(bounds[shown], reel.labels[shown], self._classes, window, settings.levels)
        example = {
            "mask": (np.arange(window) < steps).astype(np.float32)[None],
            **targets._asdict(),
        }

        height, width = self._size_hw
        top, left = rng.integers(np.subtract(reel.size_hw, self._size_hw) + 1)
        mirrored = self._mirror and rng.random() < 0.5
        for modality in self._modalities:
            pixels = reel.read(modality, start, start + steps * frames)
            pixels = pixels[:, top : top + height, left : left + width]
            if mirrored:
                pixels = pixels[:, :, ::-1]
                if modality == "flow":
                    pixels = pixels * np.array([-1, 1], np.int8)
            example[modality] = pixels.reshape(steps, frames, height, width, -1)
        return example
