"""Each person's recent keypoints, and the skeleton network's scores for them, across sources."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from ....engines import Pending
from ...bundle.manifest import SkeletonStage
from ...bundle.model import Model, Work
from ...results import Floats, Ints
from ...timings import Timings
from .layouts import VISIBLE_SCORE

_MIN_VISIBLE_SHARE = 0.25
# Two people are a pair when their centres are closer than this many body lengths.
_PAIR_DISTANCE = 1.0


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


@dataclass(slots=True)
class Skeletons:
    """One source's people at one tick."""

    windows: SkeletonWindows
    tracks: Ints
    boxes_xyxy: Floats
    keypoints: Floats
    frame_hw: tuple[int, int]
    ticks: int


@dataclass(slots=True)
class _Batch:
    windows: Sequence[PoseWindow]  # For each row of `features`, each person in it.
    features: Floats


class SkeletonClassifier:
    def __init__(
        self, stage: SkeletonStage, rate_hz: float, alone: Model, pair: Model | None
    ) -> None:
        self._stage = stage
        self._alone, self._pair = alone, pair
        self._min_length, self._length = stage.window_ticks(rate_hz)
        self.stride_ticks = max(1, int(stage.stride_s * rate_hz + 1e-6))
        self._of_two = np.isin(stage.labels, stage.pair_labels)
        self._of_one = ~self._of_two
        self._nobody = np.empty((0, len(stage.labels)), np.float32)

    def new_windows(self, max_gap_ticks: float) -> SkeletonWindows:
        return SkeletonWindows(self._length, len(self._stage.labels), max_gap_ticks)

    def update(self, sources: Sequence[Skeletons], timings: Timings) -> Work[list[Floats]]:
        """Each person's label probabilities, NaN where the network has no opinion."""
        start = perf_counter()
        alone: list[_Batch] = []
        pairs: list[_Batch] = []
        present: list[list[PoseWindow]] = []
        outdated: list[PoseWindow] = []
        for each in sources:
            windows = each.windows.push(each.tracks, each.keypoints, each.ticks)
            present.append(windows)
            if windows and each.windows.tick % self.stride_ticks < each.ticks:
                outdated += windows
                self._add_batches(each, windows, alone, pairs)
        submitted = (
            [(alone, self._submit(self._alone, alone, timings), self._of_one)] if alone else []
        )
        if pairs and self._pair:
            submitted.append((pairs, self._submit(self._pair, pairs, timings), self._of_two))
        timings.add("skeleton", start)
        yield bool(submitted)
        # Only now, since the tick before may have been reading these scores in the meantime.
        start = perf_counter()
        for window in outdated:
            window.scores.fill(np.nan)
        for batches, wait, labels in submitted:
            scores = wait()["scores"]
            people = [window for batch in batches for window in batch.windows]
            for window, row in zip(
                people, scores.repeat(len(people) // len(scores), 0), strict=True
            ):
                np.copyto(window.scores, row, where=labels)
        result = [np.array([w.scores for w in each]) if each else self._nobody for each in present]
        timings.add("skeleton", start)
        return result

    def classify(self, keypoints: Floats, frame_hw: tuple[int, int]) -> Floats:
        """The network's probabilities for one whole clip, [people, length, joints, 3], ungated."""
        model = self._pair if self._pair and len(keypoints) > 1 else self._alone
        people = keypoints[None, : 2 if model is self._pair else 1]
        features = self._stage.features(people, np.array([keypoints.shape[1]]), frame_hw)
        scores: Floats = model.evaluate(features, ["scores"])["scores"][0]
        return scores

    def _add_batches(
        self,
        each: Skeletons,
        windows: list[PoseWindow],
        alone: list[_Batch],
        pairs: list[_Batch],
    ) -> None:
        counts = [len(window.poses) for window in windows]
        poses, lengths = stacked(windows, counts), np.array(counts)
        long_enough = lengths >= self._min_length
        has_scores = self._stage.input.layout != "ntu25"
        ready = long_enough & worth_classifying(poses, lengths, self._stage.min_motion, has_scores)
        if chosen := list(compress(windows, ready.tolist())):
            if len(chosen) < len(windows):
                poses, lengths = poses[ready], lengths[ready]
            features = self._stage.features(poses[:, None], lengths, each.frame_hw)
            alone.append(_Batch(chosen, features))
        if self._pair and self._of_two.any():
            two = nearest_pairs(each.boxes_xyxy)
            two = two[long_enough[two].all(axis=1) & ready[two].any(axis=1)]
            if chosen := [windows[index] for index in two.flat]:
                shared = np.take(counts, two).min(axis=1)
                poses = stacked(chosen, shared.repeat(2).tolist())
                poses = poses.reshape(-1, 2, *poses.shape[1:])
                pairs.append(_Batch(chosen, self._stage.features(poses, shared, each.frame_hw)))

    def _submit(self, model: Model, batches: list[_Batch], timings: Timings) -> Pending:
        features = np.concatenate([batch.features for batch in batches])
        timings.rows["skeleton"] += features.shape[0] * features.shape[2]
        return model.submit(model.inputs_for(features), ("scores",))


def worth_classifying(
    windows: Floats, lengths: Ints, min_motion: float, has_scores: bool
) -> NDArray[np.bool_]:
    """Which of the [N, L, joints, 3] windows show enough of a person, and enough movement.

    Movement is the spread over time of the second liveliest joint, in body lengths: a wave moves
    a wrist and an elbow, whereas one joint alone is more often the pose network flickering.
    """
    in_window = np.arange(windows.shape[1]) < lengths[:, None]
    seen = windows[..., 2] >= VISIBLE_SCORE if has_scores else windows.any(axis=-1)
    seen &= in_window[..., None]
    seen_counts = np.array(list(map(np.count_nonzero, seen)))
    visible: NDArray[np.bool_] = seen_counts >= _MIN_VISIBLE_SHARE * windows.shape[2] * lengths
    if not min_motion:
        return visible
    counts = seen.sum(axis=1)
    points = windows[..., :2] if has_scores else windows
    weights = (seen / np.maximum(counts, 1)[:, None]).astype(np.float32)
    mean = np.einsum("ntv,ntvc->nvc", weights, points)
    spread = np.sqrt(np.einsum("ntv,ntvc->nv", weights, np.square(points - mean[:, None])))
    known = (counts > 0)[..., None]
    extent = np.where(known, mean, -np.inf).max(axis=1) - np.where(known, mean, np.inf).min(axis=1)
    moving: NDArray[np.bool_] = np.sort(spread, axis=1)[:, -2] >= min_motion * extent.max(axis=1)
    return visible & moving


def nearest_pairs(boxes_xyxy: Floats) -> Ints:
    """[pairs, 2] indices of people who are close, and each other's nearest."""
    if len(boxes_xyxy) < 2:
        return np.empty((0, 2), np.int64)
    centres = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2
    lengths = (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).max(axis=1)
    # The smaller of the two, so that someone far behind is not paired with someone near the lens.
    scale = np.maximum(np.minimum(lengths[:, None], lengths), 1e-6)
    distance = np.linalg.norm(centres[:, None] - centres, axis=-1) / scale
    np.fill_diagonal(distance, np.inf)
    nearest, everyone = distance.argmin(axis=1), np.arange(len(centres))
    paired = (nearest[nearest] == everyone) & (distance.min(axis=1) < _PAIR_DISTANCE)
    pairs: Ints = np.stack([everyone, nearest], axis=1)[paired & (everyone < nearest)]
    return pairs
