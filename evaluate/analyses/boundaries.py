"""F1 at relative distance, as the Kinetics-GEBD challenge computes it (Shou et al., 2021)."""

from __future__ import annotations

import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median_low
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...runtime.analyses.boundaries import ENCODER, BoundarySettings, pick
from ...runtime.pipeline import Pipeline
from ..datasets.boundaries import PICKLE_SUFFIXES, RatedVideo, read_boundaries
from ..protocols import progress, writing_predictions

# Shares of a video's duration. The first is the headline.
DISTANCES = tuple(step / 20 for step in range(1, 11))
LEAST_AGREEMENT = 0.3

_THRESHOLDS = 40
# The headline's reach in Kinetics' clips. In an hour of video it would be three minutes, and any
# threshold would do.
_FARTHEST_S = 0.5


class HitCounts(NamedTuple):
    hits: int
    boundaries: int
    detections: int

    @property
    def precision(self) -> float:
        return self.hits / self.detections if self.detections else 0.0

    @property
    def recall(self) -> float:
        return self.hits / self.boundaries if self.boundaries else 1.0

    @property
    def f1(self) -> float:
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0


@dataclass(frozen=True)
class BoundaryScores:
    """At a distance of 0.05, apart from the mean over all ten."""

    videos: int
    missing_videos: int
    f1: float
    precision: float
    recall: float
    mean_f1: float
    f1_by_distance: dict[str, float]


def count_hits(
    truth: Mapping[str, RatedVideo],
    predictions: Mapping[str, Sequence[float]],
    distance: float = DISTANCES[0],
    farthest_s: float = math.inf,
) -> HitCounts:
    """Each video is scored against the rater who suits its detections best."""
    videos = [HitCounts(0, 0, 0)]
    for name, marked in truth.items():
        if marked.agreement < LEAST_AGREEMENT:
            continue
        found = [time_s for time_s in predictions.get(name, ()) if 0 <= time_s <= marked.duration_s]
        reach_s = min(distance * marked.duration_s, farthest_s)
        by_rater = (
            HitCounts(_hits(rater, found, reach_s), len(rater), len(found))
            for rater in marked.raters
        )
        videos.append(max(by_rater, key=lambda counts: counts.f1))
    return HitCounts(*map(sum, zip(*videos, strict=True)))


def _hits(boundaries_s: Sequence[float], found_s: Sequence[float], reach_s: float) -> int:
    """Each boundary in turn takes the nearest detection that is left, which is not optimal."""
    left = np.array(found_s, np.float64)
    for time_s in boundaries_s if found_s else ():
        offsets = np.abs(left - time_s)
        if offsets[nearest := offsets.argmin()] <= reach_s:
            left[nearest] = np.inf
    return int(np.isinf(left).sum())


def score_boundaries(
    truth: Mapping[str, RatedVideo], predictions: Mapping[str, Sequence[float]]
) -> BoundaryScores:
    counts = [count_hits(truth, predictions, distance) for distance in DISTANCES]
    scored = {name for name, marked in truth.items() if marked.agreement >= LEAST_AGREEMENT}
    return BoundaryScores(
        videos=len(scored),
        missing_videos=len(scored - predictions.keys()),
        f1=counts[0].f1,
        precision=counts[0].precision,
        recall=counts[0].recall,
        mean_f1=fmean(each.f1 for each in counts),
        f1_by_distance={f"{d:g}": each.f1 for d, each in zip(DISTANCES, counts, strict=True)},
    )


class Curve(NamedTuple):
    """How like a boundary each tick of a video is."""

    times_s: NDArray[Any]
    values: NDArray[Any]

    def boundaries_s(self, level: float, settings: BoundarySettings, rate_hz: float) -> list[float]:
        return list(self.times_s[pick((self.values - level).tolist(), settings, rate_hz)])


def best_level(
    truth: Mapping[str, RatedVideo],
    curves: Mapping[str, Curve],
    settings: BoundarySettings,
    rate_hz: float,
) -> tuple[float, float]:
    """The best F1, and the level that gives it: of several, the middle one."""
    values = np.concatenate([curve.values for curve in curves.values()])
    f1s = {}
    for level in np.linspace(np.median(values), values.max(), _THRESHOLDS).tolist():
        found = {
            name: curve.boundaries_s(level, settings, rate_hz) for name, curve in curves.items()
        }
        f1s[level] = count_hits(truth, found, farthest_s=_FARTHEST_S).f1
    best = max(f1s.values())
    return best, median_low(level for level, f1 in f1s.items() if f1 == best)


def evaluate_boundaries(
    pipeline: Pipeline, data: Path, annotations: Path, *, predictions: Path | None = None
) -> BoundaryScores:
    """`predictions` gets the seconds by video: a pickle, as the challenge takes, or else JSON."""
    if ENCODER not in pipeline.bundle.manifest.models:
        raise ActedgeError(f"The bundle {pipeline.bundle.folder} has no boundaries stage.")
    truth = read_boundaries(annotations, [data])
    paths = {name: marked.path for name, marked in truth.items() if marked.path}
    with writing_predictions(predictions, annotations) as scratch:
        found = {
            name: [
                segment.start_s
                for result in pipeline.run(path)
                for segment in result.segments
                if segment.stage == ENCODER
            ]
            for name, path in progress(paths.items(), "video")
        }
        if scratch:
            is_pickle = scratch.suffix.lower() in PICKLE_SUFFIXES
            scratch.write_bytes(pickle.dumps(found, 4) if is_pickle else msgspec.json.encode(found))
    return score_boundaries(truth, found)
