"""Average precision, as every metric of boxes, tubes and segments here uses it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..common.errors import ActedgeError


class _Scored(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def score(self) -> float: ...


_Item = TypeVar("_Item", bound=_Scored)


@dataclass(frozen=True)
class MeanAP:
    """Average precision, from 0 to 1, of each label that has truth."""

    by_label: Mapping[str, float]

    def __post_init__(self) -> None:
        if not self.by_label:
            raise ActedgeError("There is nothing to score: the annotations hold no action.")

    @property
    def mean(self) -> float:
        return sum(self.by_label.values()) / len(self.by_label)


def average_precision(hits: NDArray[np.bool_], truth_count: int) -> float:
    """All-point Pascal VOC AP of detections listed by falling score."""
    ranks = np.flatnonzero(hits) + 1
    precision = np.arange(1, len(ranks) + 1) / ranks
    return float(np.maximum.accumulate(precision[::-1]).sum() / truth_count)


def matched_map(
    videos: Iterable[tuple[Iterable[_Item], Iterable[_Item]]],
    pairwise_iou: Callable[[list[_Item], list[_Item]], ArrayLike],
    thresholds: Sequence[float],
) -> dict[float, MeanAP]:
    """mAP by IoU threshold, from each video's truth and detections, such as tubes or segments."""
    counts: Counter[str] = Counter()
    outcomes: dict[str, list[tuple[float, NDArray[np.bool_]]]] = defaultdict(list)
    for truth, detected in videos:
        truth, detected = list(truth), sorted(detected, key=lambda each: -each.score)
        counts.update(each.label for each in truth)
        for label in {each.label for each in detected}:
            true, found = ([x for x in items if x.label == label] for items in (truth, detected))
            overlaps = np.asarray(pairwise_iou(found, true) if true else [[]] * len(found))
            hits = np.transpose([_match(overlaps, threshold) for threshold in thresholds])
            outcomes[label] += zip((each.score for each in found), hits, strict=True)
    by_label: list[dict[str, float]] = [{} for _ in thresholds]
    for label, count in sorted(counts.items()):
        ranked = [hits for _, hits in sorted(outcomes[label], key=lambda outcome: -outcome[0])]
        for each, hits in zip(by_label, np.reshape(ranked, (-1, len(thresholds))).T, strict=True):
            each[label] = average_precision(hits, count)
    return dict(zip(thresholds, map(MeanAP, by_label), strict=True))


def _match(overlaps: NDArray[Any], threshold: float) -> NDArray[np.bool_]:
    """Whether each row, in turn, takes a column that is still free."""
    hits, free = np.zeros(len(overlaps), bool), np.ones(overlaps.shape[1], bool)
    for row in np.flatnonzero((overlaps >= threshold).any(axis=1)):
        best = np.where(free, overlaps[row], -1).argmax()
        if free[best] and overlaps[row, best] >= threshold:
            hits[row], free[best] = True, False
    return hits
