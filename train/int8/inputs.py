"""What each network is given while the FP32 chain runs on footage."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from tqdm import tqdm

from ...evaluate.parity.recording import RecordingModel, run_chain
from ...export.footage.gathering import split_footage
from ...export.stages.table import Stages
from ...runtime.bundle.manifest import Role
from ...runtime.bundle.model import INPUT
from ...runtime.streams.reader import AnySource
from ..task import Example

_MOST_BYTES = 2**30  # For each network.
_MOST_TICKS = 12_000
_MOST_SAMPLES, _HELD_OUT = 50_000, 128


@dataclass(frozen=True)
class Inputs:
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def example(self, index: int, rng: np.random.Generator | None = None) -> Example:
        return {INPUT: np.asarray(self.items[index])}


def record_inputs(
    stages: Stages, sources: Sequence[AnySource], roles: Collection[Role]
) -> tuple[dict[Role, list[Any]], dict[Role, list[Any]]]:
    """For training, and held out: those come from other stretches of the footage."""
    manifest = stages.manifest
    graphs = {role: network.graphs("cpu") for role, network in stages.networks.items()}
    models = {role: each.model() for role, each in graphs.items()}
    sizes, ticks = {}, _MOST_TICKS
    for role in graphs.keys() & roles:
        if role == "detector" and manifest.detector:
            # Clips share their frames, so each tick costs one.
            sizes[role] = ticks = min(ticks, _MOST_BYTES // (3 * prod(manifest.detector.size_hw)))
        else:
            spec = graphs[role].input_specs[INPUT]
            sizes[role] = _MOST_BYTES // (prod(spec.shape[1:]) * spec.dtype.itemsize)
    clip_frames = max(each.clip_frames for each in graphs.values())
    first, second, third = split_footage(sources, manifest.rate_hz, clip_frames, ticks)

    def record(stretches: list[AnySource], most: int) -> dict[Role, list[Any]]:
        recorders = {r: RecordingModel(models[r], min(size, most)) for r, size in sizes.items()}
        for stretch in tqdm(stretches, "Reading footage", unit="stretch", disable=None):
            for _ in run_chain(manifest, models | recorders, stretch):
                pass
        return {role: recorder.kept for role, recorder in recorders.items()}

    return record([*first, *second, *third[1::2]], _MOST_SAMPLES), record(third[::2], _HELD_OUT)
