"""YOWO's long-term feature bank: a mean over non-overlapping clips stands in for the latest one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ...engines import Resident
from ..bundle.model import INPUT, Inputs, Model
from ..keypoints.frame import KeypointFrame
from ..preprocess.image_ops import FrameInputs
from ..results import Floats
from ..timings import Timings

FEATURES = "features"

# The frames after the present one, each with the number of ticks that it stands for.
FutureFrames: TypeAlias = Sequence[tuple[FrameInputs | KeypointFrame, int]]


def frame_names(clip_frames: int) -> list[str]:
    """A clip network has an input for each frame, so that none has to leave the device."""
    return [f"frame{index}" for index in range(clip_frames)]


@dataclass
class ClipFeatures:
    """What one source remembers. A clip is known by its first tick."""

    tick: int = -1
    by_start: dict[int, Floats] = field(default_factory=dict)
    # One for each of the latest ticks.
    frames: list[Resident] = field(default_factory=list)

    def add(self, frame: Resident, ticks: int) -> None:
        self.tick += ticks
        self.frames += [frame] * ticks

    def keep(
        self, starts: range, future_frames: FutureFrames, clip_frames: int
    ) -> dict[int, Inputs]:
        """Forget all clips but those at `starts`, and return the frames of the ones still missing.

        A clip that starts after the source's end is left out. In any other, ticks beyond either
        end repeat the nearest frame. No later call may want a new clip that has already ended.
        """
        self.by_start = {start: self.by_start[start] for start in starts if start in self.by_start}
        known, first = self.frames, self.tick + 1 - len(self.frames)
        self.frames = known[-clip_frames:]
        for inputs, ticks in future_frames:
            if first + len(known) >= starts[-1] + clip_frames:
                break
            assert not isinstance(inputs, KeypointFrame)
            known += [inputs.resized()] * ticks
        return {
            start: {
                name: known[min(max(index, 0), len(known) - 1)]
                for index, name in enumerate(frame_names(clip_frames), start - first)
            }
            for start in starts
            if start not in self.by_start and start < first + len(known)
        }


def compute_features(model: Model, wanted: Sequence[tuple[ClipFeatures, int, Inputs]]) -> None:
    """Run the clips of several sources together, and give each source its own."""
    if wanted:
        rows = model.run([clip for _, _, clip in wanted], [FEATURES])[FEATURES]
        for (source, start, _), features in zip(wanted, rows, strict=True):
            source.by_start[start] = features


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
    future_frames: FutureFrames | None


class FeatureBank:
    def __init__(self, model: Model, clips: int) -> None:
        self._model, self._clips, self._length = model, clips, model.clip_frames
        self.look_ahead_ticks = ((clips + 1) * self._length - 1) // 2

    def detector_inputs(self, keys: Sequence[KeyFrame], timings: Timings) -> list[Inputs]:
        moved, wanted = [], []
        for memory, frame, ticks, future_frames in keys:
            clips = memory.clips
            clips.add(frame, ticks)
            starts = self._past(clips.tick) if future_frames is None else self._centred(clips.tick)
            if starts != memory.starts:
                memory.starts = starts
                moved.append(memory)
                missing = clips.keep(starts, future_frames or (), self._length)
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
