"""Mean average precision of temporal segments, as ActivityNet's evaluator defines it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...runtime.analyses.segments.candidates import tiou
from ..average_precision import MeanAP, average_precision

THUMOS14_TIOUS = (0.3, 0.4, 0.5, 0.6, 0.7)
ACTIVITYNET_TIOUS = tuple(percent / 100 for percent in range(50, 100, 5))


class Action(NamedTuple):
    label: str
    start_s: float
    end_s: float
    score: float = 1.0


ByVideo: TypeAlias = Mapping[str, Sequence[Action]]


def segment_map(truth: ByVideo, found: ByVideo, thresholds: Sequence[float]) -> dict[float, MeanAP]:
    """By tIoU threshold. A detection in a video that `truth` lacks is a false one."""
    true_by_label, found_by_label = _by_label(truth), _by_label(found)
    by_label: list[dict[str, float]] = [{} for _ in thresholds]
    for label, true_videos in true_by_label.items():
        hits, scores = [np.empty((len(thresholds), 0), bool)], []
        for video, actions in found_by_label[label].items():
            actions.sort(key=lambda action: -action.score)
            hits.append(_match(true_videos.get(video, []), actions, thresholds))
            scores += [action.score for action in actions]
        ranked = np.concatenate(hits, axis=1)[:, np.argsort(np.negative(scores), kind="stable")]
        count = sum(map(len, true_videos.values()))
        for precisions, row in zip(by_label, ranked, strict=True):
            precisions[label] = average_precision(row, count)
    return dict(zip(thresholds, map(MeanAP, by_label), strict=True))


def average_map(by_threshold: Mapping[float, MeanAP]) -> float:
    return sum(each.mean for each in by_threshold.values()) / len(by_threshold)


def _by_label(videos: ByVideo) -> dict[str, dict[str, list[Action]]]:
    grouped: dict[str, dict[str, list[Action]]] = defaultdict(lambda: defaultdict(list))
    for video, actions in videos.items():
        for action in actions:
            grouped[action.label][video].append(action)
    return grouped


def _match(
    truth: list[Action], found: list[Action], thresholds: Sequence[float]
) -> NDArray[np.bool_]:
    """[thresholds, found]: whether each, in turn, takes a true action that is still free."""
    hits = np.zeros((len(thresholds), len(found)), bool)
    if truth:
        true_s, found_s = (np.array([action[1:3] for action in each]) for each in (truth, found))
        overlaps = tiou(found_s[:, None], true_s)
        for row, threshold in zip(hits, thresholds, strict=True):
            free = np.ones(len(truth), bool)
            for index in np.flatnonzero(overlaps.max(1) >= threshold):
                best = np.where(free, overlaps[index], -1).argmax()
                if free[best] and overlaps[index, best] >= threshold:
                    row[index], free[best] = True, False
    return hits
