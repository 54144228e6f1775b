"""The recent keypoints of each person in one source."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...results import Floats, Ints


@dataclass(slots=True, eq=False)
class PoseWindow:
    """One track's poses, a tick each and oldest first, and the latest scores made from them."""

    poses: deque[Floats]
    scores: Floats
    unseen_ticks: int = 0


class SkeletonWindows:
    """A window of up to `length` ticks for each track.

    A track that goes undetected holds its last pose, and is forgotten after `max_gap_ticks`.
    """

    def __init__(self, length: int, label_count: int, max_gap_ticks: float) -> None:
        self._length, self._label_count = length, label_count
        self._max_gap_ticks = max_gap_ticks
        self._windows: dict[int, PoseWindow] = {}
        self.tick = -1

    def push(self, tracks: Ints, keypoints: Floats, ticks: int) -> list[PoseWindow]:
        """Record `keypoints` for the next `ticks` ticks. Returns the window of each track."""
        self.tick += ticks
        absent, self._windows = self._windows, {}
        # A copy, since the caller's array goes on to the user.
        for track, pose in zip(tracks.tolist(), keypoints.astype(np.float32), strict=True):
            window = absent.pop(track, None)
            if window is None or window.unseen_ticks > self._max_gap_ticks:
                scores = np.full(self._label_count, np.nan, np.float32)
                window = PoseWindow(deque(maxlen=self._length), scores)
            window.poses += [pose] * ticks
            window.unseen_ticks = 0
            self._windows[track] = window
        present = list(self._windows.values())
        for track, window in absent.items():
            if window.unseen_ticks <= self._max_gap_ticks:
                window.poses += [window.poses[-1]] * ticks
                window.unseen_ticks += ticks
                self._windows[track] = window
        return present


def stacked(windows: Sequence[PoseWindow], lengths: Sequence[int]) -> Floats:
    """The last `lengths` poses of each, as [N, the longest, joints, 3] with zeros after them."""
    longest, shape = max(lengths), windows[0].poses[0].shape
    poses: list[Floats] = []
    for window, length in zip(windows, lengths, strict=True):
        poses += list(window.poses)[-length:]
        if length < longest:
            poses.append(np.zeros(((longest - length) * shape[0], 3), np.float32))
    return np.concatenate(poses).reshape(len(windows), longest, *shape)
