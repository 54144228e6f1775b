"""Video-mAP, as UCF101-24 and J-HMDB define it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.geometry import iou
from .average_precision import MeanAP, average_precision


@dataclass(frozen=True)
class ActionTube:
    """A true or a detected tube. Frames count from 0."""

    label: str
    start_frame: int
    boxes_xyxy: NDArray[Any]  # one row a frame
    score: float = 1.0

    @property
    def frames(self) -> range:
        return range(self.start_frame, self.start_frame + len(self.boxes_xyxy))


def tube_iou(a: ActionTube, b: ActionTube) -> float:
    """Mean IoU over the shared frames, times the IoU in time; 0 if fewer than two are shared."""
    start, stop = max(a.frames.start, b.frames.start), min(a.frames.stop, b.frames.stop)
    if stop - start < 2:
        return 0.0
    shared = [t.boxes_xyxy[start - t.start_frame : stop - t.start_frame] for t in (a, b)]
    overlaps = iou(shared[0].astype(np.float64), shared[1].astype(np.float64), pad=1)
    return float(overlaps.sum() / (len(a.frames) + len(b.frames) - (stop - start)))


def video_map(
    videos: Iterable[tuple[Iterable[ActionTube], Iterable[ActionTube]]], iou_threshold: float = 0.5
) -> MeanAP:
    """AP of each label, from each video's pair of true tubes and detected tubes."""
    truth_counts: Counter[str] = Counter()
    outcomes = defaultdict(list)
    for truth, detected in videos:
        unmatched = defaultdict(list)
        for tube in truth:
            unmatched[tube.label].append(tube)
            truth_counts[tube.label] += 1
        for tube in sorted(detected, key=lambda tube: -tube.score):
            overlaps = [tube_iou(tube, true) for true in unmatched[tube.label]]
            hit = bool(overlaps) and max(overlaps) >= iou_threshold
            if hit:
                del unmatched[tube.label][overlaps.index(max(overlaps))]
            outcomes[tube.label].append((tube.score, hit))
    by_label = {}
    for label, count in sorted(truth_counts.items()):
        ranked = sorted(outcomes[label], key=lambda outcome: -outcome[0])
        by_label[label] = average_precision(np.array([hit for _, hit in ranked], bool), count)
    return MeanAP(by_label)
