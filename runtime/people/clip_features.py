"""Features of a source's clips, each computed once and shared by all the ticks that read it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ...engines import Resident
from ..bundle.model import Inputs, Model
from ..keypoints.file import KeypointFrame
from ..preprocess.image_ops import View
from ..results import Floats

FEATURES = "features"

# The frames after the present one, each with the number of ticks that it stands for.
Following: TypeAlias = Sequence[tuple[View | KeypointFrame, int]]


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

    def keep(self, starts: range, following: Following, clip_frames: int) -> dict[int, Inputs]:
        """Forget all clips but those at `starts`, and return the frames of the ones still missing.

        A clip that starts after the source's end is left out. In any other, ticks beyond either
        end repeat the nearest frame. No later call may want a new clip that has already ended.
        """
        self.by_start = {start: self.by_start[start] for start in starts if start in self.by_start}
        known, first = self.frames, self.tick + 1 - len(self.frames)
        self.frames = known[-clip_frames:]
        for view, ticks in following:
            if first + len(known) >= starts[-1] + clip_frames:
                break
            assert not isinstance(view, KeypointFrame)
            known += [view.resized()] * ticks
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
