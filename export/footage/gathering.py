"""Collecting what an export calibrates on, in amounts that depend on cost and not on footage."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from math import prod
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...common.progress import Progress
from ...evaluate.parity.recording import RecordingModel, Samples, run_chain
from ...runtime.bundle.manifest import Manifest, Role, stage_of
from ...runtime.results import FrameResult
from ...runtime.streams.reader import AnySource
from ...runtime.video import VideoFile
from ..precision.graphs import StageGraphs
from .generated import generated_samples

logger = logging.getLogger(__name__)

_T = TypeVar("_T")

# Multiply-adds for one pass over a split's samples, and for running the chain over the footage.
_SPLIT_COST = 1.5e11
_FOOTAGE_COST = 1.5e12
_MOST_SAMPLES, _FEWEST_SAMPLES = 256, 4
_MOST_SAMPLE_BYTES = 160 << 20
_MOST_TICKS, _FEWEST_TICKS = 3000, 150
# FP16 needs only each tensor's order of magnitude.
_MOST_GENERATED, _FEWEST_GENERATED = 16, 2
# Labels need time to settle once a clip has filled.
_SETTLING_S = 2.0
_MIN_EXCERPT_S = 1.0


@dataclass(frozen=True)
class Splits(Generic[_T]):
    """No frame is in two splits, so `check` says nothing that the plan was fitted to."""

    ranges: _T
    choice: _T
    check: _T

    def __iter__(self) -> Iterator[_T]:
        return iter((self.ranges, self.choice, self.check))


@dataclass(frozen=True)
class Excerpt:
    """A piece of footage, and what the FP32 chain made of it."""

    source: AnySource
    results: list[FrameResult]


@dataclass(frozen=True)
class CalibrationSet:
    samples: dict[Role, Splits[NDArray[Any]]]
    # The stages whose samples come from generated scenes, which is not good enough for INT8.
    generated: frozenset[Role]
    footage: Splits[list[Excerpt]] | None = None


def gather_generated(manifest: Manifest, graphs: Mapping[Role, StageGraphs]) -> CalibrationSet:
    splits = [generated_split(manifest, graphs, split) for split in range(3)]
    samples = {role: Splits(*(split[role] for split in splits)) for role in graphs}
    return CalibrationSet(samples, frozenset(graphs))


def generated_split(manifest: Manifest, graphs: Mapping[Role, StageGraphs], split: int) -> Samples:
    counts = {
        role: int(np.clip(_sample_count(manifest, each) // 8, _FEWEST_GENERATED, _MOST_GENERATED))
        for role, each in graphs.items()
    }
    return generated_samples(manifest, graphs, counts, split)


def gather_footage(
    manifest: Manifest,
    graphs: Mapping[Role, StageGraphs],
    sources: Sequence[AnySource],
    progress: Progress,
) -> CalibrationSet:
    """Run the FP32 chain on excerpts of `sources`, recording what each network is given."""
    tick_cost = sum(
        each.multiply_adds / (1 if each.history else each.clip_frames)
        for role, each in graphs.items()
        if role != "pair"
    )
    ticks = int(np.clip(_FOOTAGE_COST / tick_cost, _FEWEST_TICKS, _MOST_TICKS))
    footage = split_footage(sources, manifest.rate_hz, _context_ticks(manifest, graphs), ticks)
    models = {role: each.model() for role, each in graphs.items()}
    total = sum(map(len, footage))
    recorded: list[Samples] = []
    excerpts: list[list[Excerpt]] = []
    for split in footage:
        recorders = {
            role: RecordingModel(model, _sample_count(manifest, graphs[role]))
            for role, model in models.items()
        }
        excerpts.append([])
        for source in split:
            progress("reading footage", sum(map(len, excerpts)), total)
            results = [replace(r, picture=None) for r in run_chain(manifest, recorders, source)]
            excerpts[-1].append(Excerpt(source, results))
        recorded.append({role: recorder.samples() for role, recorder in recorders.items()})
    if manifest.tracks_people:
        _require_people(excerpts)
    samples = {role: Splits(*(split[role] for split in recorded)) for role in graphs}
    if unused := {role: graphs[role] for role in graphs if not all(map(len, samples[role]))}:
        logger.warning(
            "Too few people move or meet in the footage to calibrate INT8 for: %s. "
            "That stays in FP16, with ranges from generated scenes.",
            ", ".join(unused),
        )
        samples |= gather_generated(manifest, unused).samples
    return CalibrationSet(samples, frozenset(unused), Splits(*excerpts))


def split_footage(
    sources: Sequence[AnySource], rate_hz: float, clip_frames: int, ticks: int
) -> Splits[list[AnySource]]:
    """About `ticks` ticks of footage, in excerpts spread evenly over it and dealt in turn."""
    durations = [_duration_s(source) for source in sources]
    wanted_s = clip_frames / rate_hz + _SETTLING_S
    shortest_s = max(clip_frames / rate_hz, _MIN_EXCERPT_S)
    for length_s in np.linspace(wanted_s, shortest_s, 5).tolist():
        counts = [int(d // length_s) or int(d >= shortest_s) for d in durations]
        if sum(counts) >= 3:
            break
    else:
        raise ActedgeError(
            f"There is too little footage to calibrate on: {sum(durations):.1f} s. It takes at "
            f"least three stretches of {shortest_s:.1f} s, and a minute or more is better."
        )
    total = sum(counts)
    taken = min(total, max(3, 3 * round(ticks / (3 * length_s * rate_hz))))
    firsts = np.cumsum([0, *counts])
    excerpts = []
    for index in ((np.arange(taken) + 0.5) * total / taken).astype(int):
        which = int(np.searchsorted(firsts, index, side="right")) - 1
        start_s = float(index - firsts[which]) * length_s
        excerpts.append(_time_range(sources[which], start_s, start_s + length_s))
    return Splits(excerpts[0::3], excerpts[1::3], excerpts[2::3])


def _duration_s(source: AnySource) -> float:
    if isinstance(source, VideoFile) and source.duration_s:
        return source.duration_s
    return max((frame.time_s for frame in source), default=0.0)


def _time_range(source: AnySource, start_s: float, end_s: float) -> AnySource:
    if isinstance(source, VideoFile):
        return source.segment(start_s, end_s)
    return cast(
        AnySource, _TimeRange(f"{source.name}[{start_s:g}-{end_s:g} s]", source, start_s, end_s)
    )


@dataclass(frozen=True)
class _TimeRange:
    """Part of a source that cannot seek."""

    name: str
    source: AnySource
    start_s: float
    end_s: float
    frame_count: None = None

    def __iter__(self) -> Iterator[Any]:
        frames: Iterator[Any] = iter(self.source)
        started = dropwhile(lambda frame: frame.time_s < self.start_s, frames)
        return takewhile(lambda frame: frame.time_s < self.end_s, started)


def _require_people(splits: list[list[Excerpt]]) -> None:
    peopled = [[any(len(r.people) for r in each.results) for each in split] for split in splits]
    if not all(map(any, peopled)):
        raise ActedgeError(
            f"The calibration footage shows too few people: the recipe finds someone in "
            f"{sum(map(sum, peopled))} of the {sum(map(len, peopled))} stretches sampled. "
            "Give footage with people in most of it."
        )


def _sample_count(manifest: Manifest, graphs: StageGraphs) -> int:
    if graphs.history and manifest.detector:
        sample_bytes = graphs.clip_frames * prod(manifest.detector.size_hw) * 3
    else:
        sample_bytes = sum(
            prod(s.shape[1:]) * s.dtype.itemsize for s in graphs.input_specs.values()
        )
    affordable = _SPLIT_COST / max(graphs.multiply_adds, 1), _MOST_SAMPLE_BYTES / sample_bytes
    return max(int(min(*affordable, _MOST_SAMPLES)), _FEWEST_SAMPLES)


def _context_ticks(manifest: Manifest, graphs: Mapping[Role, StageGraphs]) -> int:
    clips = (g.clip_frames for role, g in graphs.items() if stage_of(role) not in manifest.analyses)
    analyses = (round(each.context_s * manifest.rate_hz) for each in manifest.analyses.values())
    return max((*clips, *analyses))
