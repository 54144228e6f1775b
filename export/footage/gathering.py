"""Collecting what an export calibrates on, in amounts that depend on cost and not on footage."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...common.progress import Progress
from ...evaluate.parity.recording import RecordingModel, Samples, run_chain
from ...runtime.bundle.manifest import Manifest, Role, stage_of
from ...runtime.results import FrameResult
from ...runtime.streams.reader import AnySource
from ..precision.graphs import StageGraphs
from .generated import generated_samples
from .stretches import Splits, split_footage

logger = logging.getLogger(__name__)

# Multiply-adds for one pass over a split's samples, and for running the chain over the footage.
_SPLIT_COST = 1.5e11
_FOOTAGE_COST = 1.5e12
_MOST_SAMPLES, _FEWEST_SAMPLES = 256, 4
_MOST_SAMPLE_BYTES = 160 << 20
_MOST_TICKS, _FEWEST_TICKS = 3000, 150
# FP16 needs only each tensor's order of magnitude.
_MOST_GENERATED, _FEWEST_GENERATED = 16, 2


@dataclass(frozen=True)
class Stretch:
    """A piece of footage, and what the FP32 chain made of it."""

    source: AnySource
    results: list[FrameResult]


@dataclass(frozen=True)
class Material:
    samples: dict[Role, Splits[NDArray[Any]]]
    # The stages whose samples come from generated scenes, which is not good enough for INT8.
    generated: frozenset[Role]
    footage: Splits[list[Stretch]] | None = None


def gather_generated(manifest: Manifest, graphs: Mapping[Role, StageGraphs]) -> Material:
    splits = [generated_split(manifest, graphs, split) for split in range(3)]
    samples = {role: Splits(*(split[role] for split in splits)) for role in graphs}
    return Material(samples, frozenset(graphs))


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
) -> Material:
    """Run the FP32 chain on stretches of `sources`, recording what each network is given."""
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
    stretches: list[list[Stretch]] = []
    for split in footage:
        recorders = {
            role: RecordingModel(model, _sample_count(manifest, graphs[role]))
            for role, model in models.items()
        }
        stretches.append([])
        for source in split:
            progress("reading footage", sum(map(len, stretches)), total)
            results = [replace(r, picture=None) for r in run_chain(manifest, recorders, source)]
            stretches[-1].append(Stretch(source, results))
        recorded.append({role: recorder.samples() for role, recorder in recorders.items()})
    if manifest.follows_people:
        _require_people(stretches)
    samples = {role: Splits(*(split[role] for split in recorded)) for role in graphs}
    if unused := {role: graphs[role] for role in graphs if not all(map(len, samples[role]))}:
        logger.warning(
            "Too few people move or meet in the footage to calibrate INT8 for: %s. "
            "That stays in FP16, with ranges from generated scenes.",
            ", ".join(unused),
        )
        samples |= gather_generated(manifest, unused).samples
    return Material(samples, frozenset(unused), Splits(*stretches))


def _require_people(splits: list[list[Stretch]]) -> None:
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
