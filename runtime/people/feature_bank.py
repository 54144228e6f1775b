"""YOWO's long-term feature bank: a mean over non-overlapping clips stands in for the latest one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...engines import Resident
from ..bundle.model import INPUT, Inputs, Model
from ..timings import Timings
from .clip_features import FEATURES, ClipFeatures, Following, compute_features


@dataclass
class BankMemory:
    clips: ClipFeatures = field(default_factory=ClipFeatures)
    starts: range = range(0)
    mean: Inputs = field(default_factory=dict)


class KeyFrame(NamedTuple):
    memory: BankMemory
    frame: Resident
    ticks: int
    # None for a source that does not look ahead.
    following: Following | None


class FeatureBank:
    def __init__(self, model: Model, clips: int) -> None:
        self._model, self._clips, self._length = model, clips, model.clip_frames
        self.look_ahead_ticks = ((clips + 1) * self._length - 1) // 2

    def detector_inputs(self, keys: Sequence[KeyFrame], timings: Timings) -> list[Inputs]:
        moved, wanted = [], []
        for memory, frame, ticks, following in keys:
            clips = memory.clips
            clips.add(frame, ticks)
            starts = self._past(clips.tick) if following is None else self._centred(clips.tick)
            if starts != memory.starts:
                memory.starts = starts
                moved.append(memory)
                missing = clips.keep(starts, following or (), self._length)
                wanted += [(clips, start, frames) for start, frames in missing.items()]
        compute_features(self._model, wanted)
        timings.rows["bank"] += len(wanted)
        for memory in moved:
            mean = np.mean(list(memory.clips.by_start.values()), axis=0, keepdims=True)
            memory.mean = {FEATURES: self._model.backend.upload(mean)}
        return [{INPUT: key.frame, **key.memory.mean} for key in keys]

    def _centred(self, tick: int) -> range:
        """Of the clips that tile the source from its start, the run whose middle is nearest."""
        length = self._length
        first = (2 * tick + 1 - (self._clips - 1) * length) // (2 * length)
        return range(max(first, 0) * length, (first + self._clips) * length, length)

    def _past(self, tick: int) -> range:
        """The latest whole clips. The first frame, held still, serves until there is one."""
        length = self._length
        latest = tick // length
        first = max(latest - self._clips + 1, min(latest, 1))
        return range((first - 1) * length + 1, latest * length - length + 2, length)
