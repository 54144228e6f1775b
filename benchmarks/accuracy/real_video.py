"""The starter on real people and rooms that neither its training nor its tuning saw."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actedge.export import export_bundle
from actedge.runtime import Pipeline
from actedge.runtime.geometry import pairwise_iou
from actedge.runtime.results import Floats, FrameResult

from ..console import TableRow
from .trained_models import yolox_recipe

Span = tuple[float, float]

_SURE_DETR, _SURE_YOLOX, _TRACE = 0.7, 0.5, 0.1
_EMPTY_MARGIN_S = 1.0


@dataclass(frozen=True)
class ClipScore:
    """People are counted once in each frame, against model-labelled boxes."""

    name: str
    people: int
    found: int
    false_boxes: int
    frames: int
    true_falls: list[Span]
    falls: list[Span]

    @property
    def missed_falls(self) -> list[Span]:
        return _apart(self.true_falls, self.falls)

    @property
    def false_falls(self) -> list[Span]:
        return _apart(self.falls, self.true_falls)

    def row(self, empty_room: str = "-") -> TableRow:
        return {
            "clip": self.name,
            "people found": f"{self.found} of {self.people}",
            "frames with a false box": f"{self.false_boxes} of {self.frames}",
            "of the empty room": empty_room,
            "true fall": _spans(self.true_falls),
            "falls reported": _spans(self.falls),
        }


def measure(data: Path, folder: Path) -> list[TableRow]:
    recipe = yolox_recipe(data, f"detector.threshold={_TRACE}", f"detector.keep_threshold={_TRACE}")
    with (
        Pipeline(export_bundle("starter", folder / "starter", precision="fp32").bundle) as starter,
        Pipeline(export_bundle(recipe, folder / "yolox", precision="fp32").bundle) as yolox,
    ):
        return [
            *(score.row() for score in subject_four(starter, data)),
            *(
                _against_yolox(starter, yolox, data / "videos/demo" / name)
                for name in ("one_by_one.mp4", "corridor.mp4")
            ),
        ]


def subject_four(pipeline: Pipeline, data: Path) -> list[ClipScore]:
    clips, scores = data / "actions/gmdcsa24", []
    with np.load(clips / "people.npz") as labelled:
        for clip in json.loads((clips / "segments.json").read_text())["videos"]:
            if clip["subject"] == 4:
                path = clips / clip["file"]
                boxes = labelled[f"{path.stem}/box_xyxy"][:, None]
                sure = labelled[f"{path.stem}/box_score"][:, None] > _SURE_DETR
                falls = [
                    (segment["start_s"], segment["end_s"])
                    for segment in clip["segments"]
                    if segment["label"] == "falling"
                ]
                results = list(pipeline.run(path))
                scores.append(_score(path.name, results, zip(boxes, sure, strict=True), falls))
    return scores


def _against_yolox(starter: Pipeline, yolox: Pipeline, video: Path) -> TableRow:
    results, seen = list(starter.run(video)), [result.people for result in yolox.run(video)]
    labelled = ((people.boxes_xyxy, people.scores > _SURE_YOLOX) for people in seen)
    # The room counts as empty where YOLOX sees no trace of anyone for a second on either side.
    times_s = np.array([result.time_s for result in results])
    occupied_s = times_s[[len(people) > 0 for people in seen]]
    empty = np.abs(times_s[:, None] - occupied_s).min(axis=1) > _EMPTY_MARGIN_S + 1e-3
    someone = np.array([len(result.people) > 0 for result in results])
    row = _score(video.name, results, labelled, []).row
    return row(f"{someone[empty].sum()} of {empty.sum()}") if empty.any() else row()


def _score(
    name: str,
    results: Sequence[FrameResult],
    labelled: Iterable[tuple[Floats, np.ndarray]],
    true_falls: list[Span],
) -> ClipScore:
    """Only sure boxes must be found. A box is false if it is far from the doubtful ones too."""
    people = found = false_boxes = 0
    for result, (boxes, sure) in zip(results, labelled, strict=True):
        overlaps = pairwise_iou(boxes, result.people.boxes_xyxy)
        people += int(sure.sum())
        found += int((overlaps[sure].max(axis=1, initial=0) >= 0.5).sum())
        false_boxes += bool((overlaps.max(axis=0, initial=0) < 0.1).any())
    falls = [(t.start_s, t.end_s) for result in results for t in result.tubes if t.label == "fall"]
    return ClipScore(name, people, found, false_boxes, len(results), true_falls, sorted(falls))


def _apart(spans: list[Span], others: list[Span]) -> list[Span]:
    """Those of `spans` that overlap none of `others`."""
    return [(start, end) for start, end in spans if all(end <= a or b <= start for a, b in others)]


def _spans(spans: list[Span]) -> str:
    return ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in spans) or "none"
