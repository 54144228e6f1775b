"""Score what a pipeline yields against true tubes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..common.errors import ActedgeError
from ..runtime.linking.published import link_as_published
from ..runtime.results import FrameResult
from ..scenes import Scene
from .average_precision import MeanAP, matched_map
from .frames import ScoredBoxes, TrueBoxes, frame_map
from .tubes import ActionTube, pairwise_tube_iou

VIDEO_IOU_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.75)
# Decoders disagree about the last frames of an old AVI file. Boxes on them count as missed.
_SPARE_FRAMES = 2


@dataclass(frozen=True)
class DetectionScores:
    videos: int
    frames: int  # those that frame-mAP counted
    frame_map: MeanAP  # at IoU 0.5
    video_map: dict[float, MeanAP]  # by IoU threshold


@dataclass(frozen=True)
class Recording:
    """What the metrics need of one video's results: no images and no keypoints."""

    source: str
    labels: tuple[str, ...]
    frame_count: int
    size_hw: tuple[int, int]
    detections: ScoredBoxes
    tubes: list[ActionTube]


def score_results(
    videos: Iterable[tuple[Iterable[FrameResult], Sequence[ActionTube]]],
) -> DetectionScores:
    """Frame-mAP over every frame, and video-mAP, from each video's results and true tubes."""
    return score_recordings((record(results), truth) for results, truth in videos)


def scene_truth(scene: Scene, fps: float) -> list[ActionTube]:
    """The true tubes of a generated scene filmed at `fps`."""
    return [ActionTube(tube.label, tube.start_frame, tube.boxes_xyxy) for tube in scene.tubes(fps)]


def record(results: Iterable[FrameResult]) -> Recording:
    """Collect the results of one source."""
    frames, boxes, scores, tubes = [], [], [], []
    last = None
    for last in results:
        frames.append(np.full(len(last.people), last.frame))
        boxes.append(last.people.boxes_xyxy)
        scores.append(last.people.actions)
        tubes += [ActionTube(t.label, t.start_frame, t.boxes_xyxy, t.score) for t in last.tubes]
    if last is None:
        raise ActedgeError("There is nothing to score: a source gave no frames.")
    detections = ScoredBoxes(np.concatenate(frames), np.concatenate(boxes), np.concatenate(scores))
    return Recording(
        last.source, last.people.labels, last.frame + 1, last.size_hw, detections, tubes
    )


def relink_as_published(recording: Recording, labels: Iterable[str]) -> list[ActionTube]:
    """The tubes that YOWO's published linker makes of the same detections."""
    detections = recording.detections
    tubes = []
    for label in labels:
        scores = detections.scores[:, recording.labels.index(label)]
        found = scores > 0
        rows = np.column_stack([detections.boxes_xyxy[found], scores[found]])
        bounds = np.searchsorted(detections.frames[found], np.arange(1, recording.frame_count))
        for path in link_as_published(np.split(rows, bounds)):
            tubes.append(ActionTube(label, 0, path[:, :4], float(path[:, 4].mean())))
    return tubes


def score_recordings(
    videos: Iterable[tuple[Recording, Sequence[ActionTube]]], *, published_frames: bool = False
) -> DetectionScores:
    """Score recordings of one pipeline.

    With `published_frames`, frame-mAP follows UCF101-24 and J-HMDB: it counts only frames that
    have a true box, and rounds detections to whole pixels.
    """
    true_rows: list[tuple[NDArray[Any], ...]] = []
    found_rows: list[tuple[NDArray[Any], ...]] = []
    tube_pairs = []
    labels: tuple[str, ...] = ()
    first_frame = counted = 0
    for recording, truth in videos:
        labels, found = recording.labels, recording.detections
        require_labels(labels, (tube.label for tube in truth))
        counts = np.zeros(recording.frame_count + _SPARE_FRAMES, bool)
        counts[: recording.frame_count] = not published_frames
        for tube in truth:
            if tube.frames.stop > len(counts):
                raise ActedgeError(
                    f"{recording.source} has {recording.frame_count} frames, but its annotations "
                    f"cover {tube.frames.stop}. Use the video that they were made for."
                )
            frames = np.arange(tube.frames.start, tube.frames.stop)
            counts[frames] = True
            label = np.full(len(frames), labels.index(tube.label))
            true_rows.append((first_frame + frames, tube.boxes_xyxy, label))
        keep = counts[found.frames]
        boxes = found.boxes_xyxy[keep].round() if published_frames else found.boxes_xyxy[keep]
        found_rows.append((first_frame + found.frames[keep], boxes, found.scores[keep]))
        tube_pairs.append((truth, recording.tubes))
        first_frame += len(counts)
        counted += int(counts.sum())
    if not true_rows:
        raise ActedgeError("There is nothing to score: the annotations hold no action.")
    true_boxes = TrueBoxes(*map(np.concatenate, zip(*true_rows, strict=True)))
    detections = ScoredBoxes(*map(np.concatenate, zip(*found_rows, strict=True)))
    return DetectionScores(
        len(tube_pairs),
        counted,
        frame_map(true_boxes, detections, labels),
        matched_map(tube_pairs, pairwise_tube_iou, VIDEO_IOU_THRESHOLDS),
    )


def require_labels(known: Sequence[str], annotated: Iterable[str]) -> None:
    """Refuse annotations with a label that the bundle can never give."""
    if unknown := sorted(set(annotated) - set(known)):
        raise ActedgeError(
            f"The annotations use labels that the bundle lacks: {_some(unknown)}. "
            f"Its labels are: {_some(known)}. Use a bundle made for this data set."
        )


def _some(names: Sequence[str], shown: int = 8) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return (", ".join(map(repr, names[:shown])) or "none") + more
