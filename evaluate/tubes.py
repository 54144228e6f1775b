"""Video-mAP, as UCF101-24 and J-HMDB define it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.geometry import iou
from .average_precision import MeanAP, matched_map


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
    return matched_map(videos, pairwise_tube_iou, [iou_threshold])[iou_threshold]


def pairwise_tube_iou(first: list[ActionTube], second: list[ActionTube]) -> list[list[float]]:
    return [[tube_iou(a, b) for b in second] for a in first]
