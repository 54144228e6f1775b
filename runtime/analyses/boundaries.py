"""Generic event boundaries: each tick is encoded once, then judged by the ticks on either side."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec
import numpy as np

from ..bundle.model import INPUT, Inputs, Model
from ..bundle.settings import Settings
from ..results import Floats, Image
from .contract import Analysis, Span

ENCODER, JUDGE = "boundaries", "boundaries.judge"
PREVIOUS = "previous"
LABEL = "boundary"

# A longer run is cut, or its boundary, and every frame since, would wait without limit.
_LONGEST_RUN = 128


class BoundarySettings(Settings, frozen=True, kw_only=True):
    # The ticks that are averaged on each side of a moment.
    side: Annotated[int, msgspec.Meta(ge=1, le=64)] = 5
    # Of the moments over the threshold: each highest within `min_gap_s`, or each run's middle.
    picking: Literal["peaks", "runs"] = "peaks"
    min_gap_s: Annotated[float, msgspec.Meta(ge=0, le=60)] = 0.6


class BoundaryAnalyser:
    """Windows that reach past an end of the stretch repeat the features at that end."""

    def __init__(self, analysis: Analysis, models: Mapping[str, Model], live: bool) -> None:
        settings = msgspec.convert(analysis.settings, BoundarySettings)
        self._encoder, self._judge, self._side = models[ENCODER], models[JUDGE], settings.side
        self._picker = _picker(settings, analysis.rate_hz)
        self._window: deque[Floats] = deque(maxlen=2 * settings.side + 1)
        self._unjudged = 0
        spec = self._encoder.network.inputs.get(PREVIOUS)
        self._state: Inputs = {PREVIOUS: np.zeros((1, *spec.shape[1:]), spec.dtype)} if spec else {}

    def add(self, frame: Image) -> list[Span]:
        outputs = self._encoder.run([{INPUT: frame[None], **self._state}])
        self._unjudged += 1
        if self._state:
            self._state = {PREVIOUS: outputs["described"]}
            # The first frame has none to be matched with, so the second's features stand for it.
            if not self._window and self._unjudged == 1:
                return []
        features = outputs["features"][0]
        if not self._window:
            self._window.extend([features] * (self._side + self._unjudged - 1))
        return self._slide(features)

    def finish(self) -> list[Span]:
        spans = []
        while self._window and self._unjudged:
            spans += self._slide(self._window[-1])
        return spans + self._picker.finish()

    @property
    def oldest_tick(self) -> float:
        return self._picker.oldest_tick

    def _slide(self, features: Floats) -> list[Span]:
        self._window.append(features)
        if len(self._window) != self._window.maxlen:
            return []
        window = np.stack(self._window)
        sides = np.stack([window[: self._side], window[-self._side :]]).mean(1)
        against, towards = self._judge.run([{INPUT: sides[None]}], ["logits"])["logits"][0].tolist()
        self._unjudged -= 1
        return self._picker.add(towards - against)


def pick(margins: Iterable[float], settings: BoundarySettings, rate_hz: float) -> list[int]:
    """The boundaries' ticks, given the margins of a whole video."""
    picker = _picker(settings, rate_hz)
    found = [boundary for margin in margins for boundary in picker.add(margin)]
    return [int(boundary.start_tick) for boundary in found + picker.finish()]


def _picker(settings: BoundarySettings, rate_hz: float) -> _Peaks | _Runs:
    """Each takes every tick's margin: its log odds above the threshold."""
    if settings.picking == "runs":
        return _Runs()
    return _Peaks(max(round(settings.min_gap_s * rate_hz), 1))


class _Peaks:
    def __init__(self, reach: int) -> None:
        self._reach = reach
        self._margins = deque([-math.inf] * (2 * reach + 1), 2 * reach + 1)
        self._middle = -reach - 1

    def add(self, margin: float) -> list[Span]:
        self._margins.append(margin)
        self._middle += 1
        middle = self._margins[self._reach]
        # Of equals, the first is the peak.
        if middle >= 0 and self._margins.index(max(self._margins)) == self._reach:
            return [_boundary(self._middle, middle)]
        return []

    def finish(self) -> list[Span]:
        return [found for _ in range(self._reach) for found in self.add(-math.inf)]

    @property
    def oldest_tick(self) -> int:
        return max(self._middle + 1, 0)


class _Runs:
    """PC's rule (Shou et al., 2021)."""

    def __init__(self) -> None:
        self.oldest_tick = 0
        self._run: list[float] = []

    def add(self, margin: float) -> list[Span]:
        if margin >= 0:
            self._run.append(margin)
            return self.finish() if len(self._run) == _LONGEST_RUN else []
        found = self.finish()
        self.oldest_tick += 1
        return found

    def finish(self) -> list[Span]:
        first, run, self._run = self.oldest_tick, self._run, []
        self.oldest_tick += len(run)
        return [_boundary(first + (len(run) - 1) // 2, max(run))] if run else []


def _boundary(tick: int, margin: float) -> Span:
    return Span(LABEL, 1 / (1 + math.exp(-margin)), tick, tick)
