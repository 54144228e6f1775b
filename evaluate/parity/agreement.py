"""How far two runs over the same frames agree, in the terms that a user cares about."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from ...runtime.bundle.settings import Budget
from ...runtime.geometry import area, pairwise_iou
from ...runtime.people.skeleton.layouts import VISIBLE_SCORE
from ...runtime.people.tracking import match_greedily
from ...runtime.results import Floats, FrameResult, People, Segment, Tube
from ..keypoints import COCO_SIGMAS, PERSON_SHARE_OF_BOX, oks
from ..tubes import ActionTube, tube_iou

CONFIDENT_SCORE = 0.5
# A top label that leads by less is a tie, which any rounding may decide either way.
CONFIDENT_LEAD = 0.1
MATCH_IOU = 0.75
_SAME_TUBE_IOU = 0.5
_OTHER_JOINT_SIGMA = 0.05
# A segment this sure is no matter of rounding. The slack lets a boundary move by a few frames.
CONFIDENT_SEGMENT = 0.6
_SEGMENT_SLACK_S = 0.25
_START = attrgetter("start_frame")


@dataclass
class RunningMean:
    """A running mean. With nothing to count, nothing disagrees."""

    total: float = 0.0
    count: int = 0

    def add(self, values: NDArray[Any] | Sequence[float]) -> None:
        self.total += float(np.sum(values))
        self.count += len(values)

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 1.0


class Agreement:
    """Counts what a run keeps of a reference run.

    A confident person is matched if the other run has a box within IoU 0.75. Those that the other
    run makes up count against it too.
    """

    def __init__(self) -> None:
        self.people_matched = RunningMean()
        self.keypoint_oks = RunningMean()
        self.keypoint_shift_px = RunningMean()
        self.labels_unchanged = RunningMean()
        self.tubes_unchanged = RunningMean()
        self.segments_unchanged = RunningMean()

    def add_people(self, reference: People, other: People) -> float:
        """Count one frame. Returns how much differs in it, in people, for ranking frames."""
        before = self._losses()
        overlap = pairwise_iou(reference.boxes_xyxy, other.boxes_xyxy)
        close = np.argwhere(overlap >= MATCH_IOU).tolist()
        partners = match_greedily((row, column, overlap[row, column]) for row, column in close)
        rows, columns = np.array(sorted(partners.items()), np.int64).reshape(-1, 2).T
        confident = reference.scores >= CONFIDENT_SCORE
        self.people_matched.add(np.isin(np.flatnonzero(confident), rows))
        # A box that lands on a reference person is that person misplaced, and was counted above.
        made_up = (other.scores >= CONFIDENT_SCORE) & (overlap.max(axis=0, initial=0) < 0.3)
        self.people_matched.add(np.zeros(np.count_nonzero(made_up)))
        rows, columns = rows[confident[rows]], columns[confident[rows]]
        areas = area(reference.boxes_xyxy[rows])
        self.add_keypoints(reference.keypoints[rows], other.keypoints[columns], areas)
        self.add_labels(reference.actions[rows], other.actions[columns])
        return self._losses() - before

    def add_keypoints(self, reference: Floats, other: Floats, box_areas: NDArray[Any]) -> None:
        visible = reference[..., 2] >= VISIBLE_SCORE
        if not visible.any():
            return
        sigmas = COCO_SIGMAS if visible.shape[1] == len(COCO_SIGMAS) else _OTHER_JOINT_SIGMA
        similarity = oks(other, reference, box_areas * PERSON_SHARE_OF_BOX, visible, sigmas)
        self.keypoint_oks.add(np.nan_to_num(similarity[visible.any(axis=1)]))
        shift = np.linalg.norm(other[..., :2] - reference[..., :2], axis=-1)
        self.keypoint_shift_px.add(shift[visible])

    def add_labels(self, reference: Floats, other: Floats) -> None:
        if not reference.size:
            return
        runner_up, best = np.sort(np.pad(reference, ((0, 0), (1, 0))), axis=1)[:, -2:].T
        confident = (best >= CONFIDENT_SCORE) & (best - runner_up >= CONFIDENT_LEAD)
        same = (reference.argmax(axis=1) == other.argmax(axis=1)) & (other.max(axis=1) > 0)
        self.labels_unchanged.add(same[confident])

    def add_tubes(self, reference: Sequence[Tube], other: Sequence[Tube]) -> None:
        """Count one source's tubes. One that either run lacks is a change."""
        unmatched: defaultdict[str, list[Tube]] = defaultdict(list)
        for tube in sorted(other, key=_START):
            unmatched[tube.label].append(tube)
        same = 0
        for tube in reference:
            # Tubes that overlap by half start within a length of each other.
            rivals, reach = unmatched[tube.label], len(tube.boxes_xyxy)
            first = bisect_left(rivals, tube.start_frame - reach, key=_START)
            last = bisect_right(rivals, tube.start_frame + reach, key=_START)
            overlaps = [_tube_overlap(tube, rival) for rival in rivals[first:last]]
            if max(overlaps, default=0) >= _SAME_TUBE_IOU:
                del rivals[first + int(np.argmax(overlaps))]
                same += 1
        self.tubes_unchanged.add(np.arange(len(reference) + len(other) - same) < same)

    def add_segments(self, reference: Sequence[Segment], other: Sequence[Segment]) -> None:
        """Count one source's confident segments. The other run must cover half of each."""
        for ours, theirs in ((reference, other), (other, reference)):
            spans = defaultdict(list)
            for segment in theirs:
                spans[segment.stage, segment.label].append((segment.start_s, segment.end_s))
            bounds = {kind: np.array(each).T for kind, each in spans.items()}
            for segment in (each for each in ours if each.score >= CONFIDENT_SEGMENT):
                starts_s, ends_s = bounds.get((segment.stage, segment.label), np.empty((2, 0)))
                moments_s = np.linspace(segment.start_s, segment.end_s, 9)[:, None]
                apart_s = np.maximum(starts_s - moments_s, moments_s - ends_s)
                covered = (apart_s <= _SEGMENT_SLACK_S).any(axis=1)
                self.segments_unchanged.add([covered.mean() > 0.5])

    def add_run(
        self,
        reference: Iterable[FrameResult],
        other: Iterable[FrameResult],
        on_frame: Callable[[float, FrameResult, FrameResult], object] | None = None,
    ) -> None:
        """Count one source. `on_frame` is told how much differs in each frame."""
        tubes: tuple[list[Tube], list[Tube]] = ([], [])
        segments: tuple[list[Segment], list[Segment]] = ([], [])
        for a, b in zip(reference, other, strict=True):
            amount = self.add_people(a.people, b.people)
            if on_frame:
                on_frame(amount, a, b)
            tubes[0].extend(a.tubes)
            tubes[1].extend(b.tubes)
            segments[0].extend(a.segments)
            segments[1].extend(b.segments)
        self.add_tubes(*tubes)
        self.add_segments(*segments)

    def harm(self, budget: Budget) -> dict[str, float]:
        """The share of each allowance that is used up. Above 1 is beyond the budget."""
        return {
            name: round((1 - getattr(self, name).mean) / max(1 - least, 1e-9), 6)
            for name, least in _least(budget).items()
        }

    def shortfalls(self, budget: Budget) -> list[str]:
        return [
            f"{name.replace('_', ' ')} {getattr(self, name).mean:.3f}, "
            f"budget {_least(budget)[name]:g}"
            for name, harm in self.harm(budget).items()
            if harm > 1
        ]

    def _losses(self) -> float:
        means = (self.people_matched, self.keypoint_oks, self.labels_unchanged)
        return sum(each.count - each.total for each in means)


def _least(budget: Budget) -> dict[str, float]:
    return asdict(budget) | {"segments_unchanged": budget.labels_unchanged}


def _tube_overlap(a: Tube, b: Tube) -> float:
    if a.start_frame == a.end_frame == b.start_frame == b.end_frame:
        return float(pairwise_iou(a.boxes_xyxy, b.boxes_xyxy)[0, 0])
    return tube_iou(*(ActionTube(t.label, t.start_frame, t.boxes_xyxy) for t in (a, b)))


@dataclass(frozen=True)
class Difference:
    amount: float
    reference: FrameResult
    other: FrameResult


class WorstFrames:
    """Keeps the worst frame of each of the worst sources, since neighbouring frames look alike."""

    def __init__(self, count: int = 4) -> None:
        self._count = count
        self.differences: list[Difference] = []

    def offer(self, amount: float, reference: FrameResult, other: FrameResult) -> None:
        rivals = [kept for kept in self.differences if kept.other.source == other.source]
        if amount > max((rival.amount for rival in rivals), default=0):
            others = [kept for kept in self.differences if kept.other.source != other.source]
            ranked = sorted(
                [*others, Difference(amount, reference, other)], key=lambda d: -d.amount
            )
            self.differences = ranked[: self._count]
