"""Classifying each clip, and joining consecutive clips of one label into a segment."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Generic, TypeAlias, TypeVar

import msgspec
import numpy as np

from ...bundle.model import INPUT, Model
from ...bundle.settings import Fraction, Settings
from ...results import Image
from ..contract import Analysis, Span

NAME = "clips"
FRAMES = 16

Stride: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=FRAMES)]
_Tick = TypeVar("_Tick")


class ClipSettings(Settings, frozen=True, kw_only=True):
    stride: Stride = 8
    threshold: Fraction = 0.0
    # Equal for bundles whose descriptors can be compared, whatever their precision or classifier.
    fingerprint: str = ""
    # Where the classifier is a linear SVM on the descriptor.
    svm_bias: list[float] | None = None
    # The log-odds that two videos show the same action are linear in their similarity vector.
    same_weights: list[float] | None = None
    same_bias: float = 0.0

    @classmethod
    def of(cls, analysis: Analysis) -> ClipSettings:
        return msgspec.convert(analysis.settings, cls)


class Cutter(Generic[_Tick]):
    """A clip starts every `stride` ticks. A stream too short for one repeats its last tick."""

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._latest: deque[_Tick] = deque(maxlen=FRAMES)
        self.ticks = 0

    def add(self, tick: _Tick) -> list[list[_Tick]]:
        self._latest.append(tick)
        self.ticks += 1
        is_due = self.ticks >= FRAMES and (self.ticks - FRAMES) % self._stride == 0
        return [list(self._latest)] if is_due else []

    def finish(self) -> list[list[_Tick]]:
        if not 0 < self.ticks < FRAMES:
            return []
        return [[*self._latest, *[self._latest[-1]] * (FRAMES - self.ticks)]]


def cut_clips(ticks: Iterable[_Tick], stride: int) -> Iterator[list[_Tick]]:
    cutter: Cutter[_Tick] = Cutter(stride)
    for tick in ticks:
        yield from cutter.add(tick)
    yield from cutter.finish()


@dataclass
class _Run:
    label: str
    start_tick: int
    total_score: float = 0.0
    clips: int = 0

    def until(self, end_tick: int | None) -> Span:
        return Span(self.label, self.total_score / self.clips, self.start_tick, end_tick)


class ClipAnalyser:
    """A clip speaks for its middle `stride` ticks; the first and the last reach to the ends."""

    def __init__(self, analysis: Analysis, models: Mapping[str, Model], live: bool) -> None:
        self._labels, self._settings = analysis.labels, ClipSettings.of(analysis)
        self._model = models[NAME]
        self._cutter: Cutter[Image] = Cutter(self._settings.stride)
        # A camera's clips do not wait for each other.
        self._batch = 1 if live else self._model.max_batch
        self._waiting: list[list[Image]] = []
        self._classified = 0
        self._run: _Run | None = None

    @property
    def oldest_tick(self) -> float:
        return max(self._next_tick - 1, 0)

    def add(self, frame: Image) -> list[Span]:
        self._waiting += self._cutter.add(frame)
        return self._classify() if len(self._waiting) >= self._batch else []

    def finish(self) -> list[Span]:
        self._waiting += self._cutter.finish()
        spans = self._classify() if self._waiting else []
        return [*spans, self._run.until(self._cutter.ticks - 1)] if self._run else spans

    @property
    def _next_tick(self) -> int:
        stride = self._settings.stride
        return self._classified and self._classified * stride + (FRAMES - stride) // 2

    def _classify(self) -> list[Span]:
        clips, self._waiting = np.array(self._waiting), []
        # A backbone finds nothing, but calibration and `verify` record what it is given.
        outputs = self._model.run([{INPUT: clips}], ["scores" if self._labels else "fc6"])
        spans = []
        for row in range(len(clips)):
            if self._labels:
                best = int(outputs["scores"][row].argmax())
                spans += self._extend(self._labels[best], float(outputs["scores"][row, best]))
            self._classified += 1
        return spans

    def _extend(self, label: str, score: float) -> list[Span]:
        spans, is_sure = [], score >= self._settings.threshold
        if self._run and not (is_sure and label == self._run.label):
            spans.append(self._run.until(self._next_tick - 1))
            self._run = None
        if is_sure:
            self._run = self._run or _Run(label, self._next_tick)
            self._run.total_score += score
            self._run.clips += 1
            if self._run.clips == 1:
                spans.append(self._run.until(None))
        return spans
