"""Running the skeleton network on everyone whose turn it is, across sources."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..manifest import SkeletonStage
from ..model import Model
from ..results import Floats, Ints
from ..timings import Timings
from .features import skeleton_batch
from .gates import nearest_pairs, worth_classifying
from .windows import SkeletonWindows


@dataclass(frozen=True)
class Skeletons:
    """One source's people at one tick."""

    windows: SkeletonWindows
    tracks: Ints
    boxes_xyxy: Floats
    keypoints: Floats
    frame_hw: tuple[int, int]
    ticks: int


@dataclass(frozen=True)
class _Question:
    windows: SkeletonWindows
    rows: Ints  # [N, people]
    features: Floats


class SkeletonClassifier:
    def __init__(
        self, stage: SkeletonStage, rate_hz: float, alone: Model, pair: Model | None
    ) -> None:
        self._stage = stage
        self._alone, self._pair = alone, pair
        self._min_length, self._length = stage.window_ticks(rate_hz)
        self.stride_ticks = max(1, int(stage.stride_s * rate_hz + 1e-6))
        self._needs_two = np.isin(stage.labels, stage.pair_labels)

    def new_windows(self, max_gap_ticks: float) -> SkeletonWindows:
        return SkeletonWindows(self._length, len(self._stage.labels), max_gap_ticks)

    def update(self, sources: Sequence[Skeletons], timings: Timings) -> list[Floats]:
        """Each person's label probabilities, NaN where the network has no opinion."""
        rows = [each.windows.push(each.tracks, each.keypoints, each.ticks) for each in sources]
        alone: list[_Question] = []
        pairs: list[_Question] = []
        for each, present in zip(sources, rows, strict=True):
            if len(present) and each.windows.tick % self.stride_ticks < each.ticks:
                self._ask(each, present, alone, pairs)
        self._answer(self._alone, alone, ~self._needs_two, timings)
        if self._pair:
            self._answer(self._pair, pairs, self._needs_two, timings)
        return [each.windows.scores[present] for each, present in zip(sources, rows, strict=True)]

    def classify(self, keypoints: Floats, frame_hw: tuple[int, int]) -> Floats:
        """The network's probabilities for one whole clip, [people, length, joints, 3], ungated."""
        model = self._pair if self._pair and len(keypoints) > 1 else self._alone
        people = keypoints[None, : 2 if model is self._pair else 1]
        features = self._features(people, np.array([keypoints.shape[1]]), frame_hw)
        scores: Floats = model.evaluate(features, ["scores"])["scores"][0]
        return scores

    def _ask(
        self, each: Skeletons, rows: Ints, alone: list[_Question], pairs: list[_Question]
    ) -> None:
        each.windows.scores[rows] = np.nan
        lengths = each.windows.lengths(rows)
        long_enough = lengths >= self._min_length
        ready = long_enough & worth_classifying(
            each.windows.read(rows, lengths),
            lengths,
            self._stage.min_motion,
            has_scores=self._stage.input.layout != "ntu25",
        )
        if ready.any():
            alone.append(self._question(each, rows[ready, None]))
        if self._pair and self._needs_two.any():
            two = nearest_pairs(each.boxes_xyxy)
            two = two[long_enough[two].all(axis=1) & ready[two].any(axis=1)]
            if len(two):
                pairs.append(self._question(each, rows[two]))

    def _question(self, each: Skeletons, rows: Ints) -> _Question:
        lengths = each.windows.lengths(rows).min(axis=1)
        keypoints = each.windows.read(rows, lengths[:, None])
        return _Question(each.windows, rows, self._features(keypoints, lengths, each.frame_hw))

    def _features(self, keypoints: Floats, lengths: Ints, frame_hw: tuple[int, int]) -> Floats:
        form = self._stage.input
        return skeleton_batch(
            keypoints,
            lengths,
            frame_hw,
            convention=form.convention,
            layout=form.layout,
            streams=form.streams,
            frames=self._stage.frames,
        )

    def _answer(
        self, model: Model, questions: list[_Question], labels: NDArray[np.bool_], timings: Timings
    ) -> None:
        if not questions:
            return
        features = np.concatenate([question.features for question in questions])
        timings.rows["skeleton"] += features.shape[0] * features.shape[2]
        scores = model.evaluate(features, ["scores"])["scores"][:, None, labels]
        for question in questions:
            answered, scores = scores[: len(question.rows)], scores[len(question.rows) :]
            question.windows.scores[question.rows[..., None], np.flatnonzero(labels)] = answered
