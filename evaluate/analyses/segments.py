"""The protocols of THUMOS14 and ActivityNet: temporal action detection in untrimmed videos."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from ...common.errors import ActedgeError
from ...runtime.analyses.contract import ticks_of
from ...runtime.analyses.segments.analyser import HEAD, SegmentAnalyser
from ...runtime.analyses.segments.settings import settings_for_scoring
from ...runtime.pipeline import Pipeline
from ...runtime.video import Frame, VideoFile
from ..average_precision import MeanAP
from ..datasets.rows import spelled_as
from ..datasets.segments import (
    ACTIVITYNET_TIOUS,
    THUMOS14_TIOUS,
    Action,
    average_map,
    distinct,
    read_annotations,
    segment_map,
    write_predictions,
)
from ..datasets.videos import find_named_video, refuse_missing
from ..protocols import progress, writing_predictions
from ..scoring import require_labels


@dataclass(frozen=True)
class SegmentScores:
    videos: int
    map: dict[float, MeanAP]  # by tIoU threshold
    average_map: float


def evaluate_segments(
    pipeline: Pipeline,
    data: Path,
    annotations: Path,
    *,
    thresholds: Sequence[float],
    keep_repeats: bool = False,
    subset: str | None = None,
    predictions: Path | None = None,
) -> SegmentScores:
    """Score the videos of a subset, and write what was found in them to `predictions`."""
    if HEAD not in pipeline.chain.manifest.analyses:
        raise ActedgeError(f"The bundle {pipeline.bundle.folder} has no segments stage.")
    truth = read_annotations(annotations, subset)
    labels = pipeline.chain.manifest.analyses[HEAD].labels
    written = {action.label for actions in truth.values() for action in actions}
    spellings = {label: spelled_as(label, labels) for label in written}
    for name, actions in truth.items():
        named = [action._replace(label=spellings[action.label]) for action in actions]
        truth[name] = named if keep_repeats else distinct(named)
    require_labels(labels, spellings.values())
    paths = {name: path for name in truth if (path := find_named_video([data], name))}
    refuse_missing(data, [name for name in truth if name not in paths])
    with writing_predictions(predictions, annotations) as scratch:
        videos = progress(paths.items(), "video")
        found = {name: detect_all(pipeline, VideoFile(path)) for name, path in videos}
        if scratch:
            write_predictions(scratch, found)
    by_threshold = segment_map(truth, found, thresholds)
    return SegmentScores(len(truth), by_threshold, average_map(by_threshold))


evaluate_thumos14 = partial(evaluate_segments, thresholds=THUMOS14_TIOUS)
# ActivityNet's eval_detection.py counts every annotation, repeated or not.
evaluate_activitynet = partial(evaluate_segments, thresholds=ACTIVITYNET_TIOUS, keep_repeats=True)


def detect_all(pipeline: Pipeline, video: Iterable[Frame]) -> list[Action]:
    """What `run` would find with no threshold. The bundle's other stages do not run."""
    analysis = pipeline.chain.manifest.analyses[HEAD]
    settings = msgspec.to_builtins(settings_for_scoring(analysis.settings))
    analysis = msgspec.structs.replace(analysis, settings=settings)
    analyser = SegmentAnalyser(analysis, pipeline.chain.models, live=False)
    times_s, spans = [], []
    for time_s, frame in ticks_of(analysis, video):
        times_s.append(time_s)
        spans += analyser.add(analysis.framing(frame.image))
    spans += analyser.finish()
    times_s.append(times_s[-1] + 1 / analysis.rate_hz)
    ticks = np.array([(span.start_tick, span.end_tick) for span in spans], float)
    seconds = np.interp(ticks, np.arange(len(times_s)), times_s).tolist()
    return [
        Action(span.label, start_s, end_s, span.score)
        for span, (start_s, end_s) in zip(spans, seconds, strict=True)
    ]
