"""Event boundaries through `train_recipe`, against frame differencing.

Every threshold, and the baseline's form, is chosen on the validation videos.
"""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np
import torch

from actedge.evaluate.analyses.boundaries import (
    Curve,
    best_level,
    count_hits,
    evaluate_boundaries,
    score_boundaries,
)
from actedge.evaluate.datasets.boundaries import read_boundaries
from actedge.export import Recipe, export_bundle, load_recipe
from actedge.export.stages.boundaries import BoundaryRecipe, analysis_of, load_networks
from actedge.runtime import Pipeline
from actedge.runtime.analyses.boundaries import BoundarySettings
from actedge.train.frame_cache import TickCache
from actedge.train.tasks.boundaries.task import Curves, window_ticks
from actedge.train.trainer import train_recipe

from ..console import TableRow
from . import boundary_videos
from .boundary_videos import PARTS, RATE_HZ

Found: TypeAlias = Mapping[str, Sequence[float]]

_NARROW = (
    "size_hw=[48, 80]",
    "train.backbone=resnet10",
    "train.width=16",
    "train.pretraining={steps=200, batch=12, learning_rate=0.005}",
    "train.classifier={steps=300, batch=4, learning_rate=0.01}",
)
_CALIBRATION_VIDEOS = 12


class Part:
    """Videos with their boundaries, and their frames as the networks see them."""

    def __init__(self, table: Path) -> None:
        self.table, self.truth = table, read_boundaries(table, [table.parent])
        self.paths = [table.parent / name for name in self.truth]
        analysis = analysis_of(_recipe().analyses["boundaries"])
        self.store = TickCache(self.paths, analysis, table.parents[1] / "frames")

    def differences(self, side: int) -> dict[str, Curve]:
        """With a `side`, between the mean frames of that many ticks before and after."""
        curves = {}
        for video, name in enumerate(self.truth):
            times_s = self.store.times_s[video]
            ticks = np.arange(len(times_s))
            frames = self.store.frames(video, ticks).astype(np.float32)
            if side:
                before, after = window_ticks(ticks, side, len(ticks), False).transpose(1, 2, 0)
                change = sum(frames[b] - frames[a] for a, b in zip(before, after, strict=True))
            else:
                change = np.diff(frames, axis=0, prepend=frames[:1])
            curves[name] = Curve(times_s, np.log(np.abs(change).mean((1, 2, 3)) + 0.01))
        return curves

    def found_by(self, table: BoundaryRecipe) -> Found:
        assert table.threshold
        curves = Curves(*load_networks(table), self.store, table)
        level = np.log(table.threshold / (1 - table.threshold))
        return {
            name: curves.of(video).boundaries_s(level, table.window, RATE_HZ)
            for video, name in enumerate(self.truth)
        }

    def row(self, method: str, found: Found) -> TableRow:
        scores = score_boundaries(self.truth, found)
        figures = {"F1": scores.f1, "precision": scores.precision, "recall": scores.recall}
        figures["mean F1"] = scores.mean_f1
        kinds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for mark in csv.DictReader(self.table.read_text().splitlines()):
            kinds[mark["kind"]][mark["file"]].append(float(mark["time"]))
        for kind, times_s in sorted(kinds.items()):
            only = {name: replace(self.truth[name], raters=[times_s[name]]) for name in times_s}
            figures[f"recall: {kind}"] = count_hits(only, found).recall
        return {"method": method} | {name: f"{value:.3f}" for name, value in figures.items()}


def on_scenes(_: Path, folder: Path) -> list[TableRow]:
    parts = [boundary_videos.write_part(folder, part, boundary_videos.generated) for part in PARTS]
    return list(_measure(folder, *parts, ablations=True))


def on_splices(data: Path, folder: Path) -> list[TableRow]:
    maker = partial(boundary_videos.spliced, data)
    parts = [boundary_videos.write_part(folder, part, maker) for part in PARTS]
    return list(_measure(folder, *parts, ablations=False))


def trained(folder: Path, training: Path, validation: Path, ablations: bool) -> dict[str, Recipe]:
    """The last is the method as a whole. A finished run is not repeated."""
    torch.set_flush_denormal(True)

    def run(name: str, data: Path, *settings: str) -> Recipe:
        if not (folder / name / "recipe.toml").exists():
            from_scratch = not any(each.startswith("weights=") for each in settings)
            recipe = _recipe(*settings, from_scratch=from_scratch)
            train_recipe(recipe, [data], folder / name, validation=[validation])
        return load_recipe(folder / name / "recipe.toml")

    alone = "train.pretrain=false"
    recipes = {"Pre-trained, no labels": run("pretrained", training.parent)}
    pretrained = (f"weights={folder / 'pretrained/boundaries.safetensors'}", alone)
    whole = run("classifier", training, *pretrained)
    if ablations:
        recipes |= {
            "Classifier, no pre-training": run("scratch", training, alone),
            "The same, no MotionSqueeze": run("still", training, alone, "train.motion=false"),
            "Pre-trained, PC's linear classifier": run(
                "linear", training, *pretrained, "train.compare_sides=false"
            ),
        }
    return recipes | {"Pre-trained, then the classifier": whole}


def _recipe(*settings: str, from_scratch: bool = True) -> Recipe:
    keys = [f"boundaries.{each}" for each in (*_NARROW, *settings)]
    return load_recipe("boundaries", [*keys, f"train.from_scratch={str(from_scratch).lower()}"])


def _measure(
    folder: Path, training: Path, validation_table: Path, test_table: Path, *, ablations: bool
) -> Iterator[TableRow]:
    *others, (method, recipe) = trained(folder, training, validation_table, ablations).items()
    validation, test = Part(validation_table), Part(test_table)
    yield _evenly_spaced(validation, test)
    yield _frame_differencing(validation, test)
    for name, other in others:
        yield test.row(name, test.found_by(other.analyses["boundaries"]))
    footage = [training.parent / f"{number}.mp4" for number in range(_CALIBRATION_VIDEOS)]
    for precision in ("fp32", "int8"):
        summary = export_bundle(
            recipe, folder / precision, precision=precision, calibration=footage
        )
        found = folder / f"{precision}.json"
        with Pipeline(summary.bundle, backend="onnxruntime") as pipeline:
            evaluate_boundaries(pipeline, test_table.parent, test_table, predictions=found)
        name = f"{method}: bundle, {summary.stages[0].int8_share:.0%} INT8"
        yield test.row(name, msgspec.json.decode(found.read_bytes()))


def _evenly_spaced(validation: Part, test: Part) -> TableRow:
    """What this measure gives for not looking at all."""

    def guesses(part: Part, period_s: float) -> Found:
        return {
            k: list(np.arange(period_s, m.duration_s - 1, period_s)) for k, m in part.truth.items()
        }

    periods_s = np.arange(1, 5, 0.1).tolist()
    best = max(periods_s, key=lambda s: count_hits(validation.truth, guesses(validation, s)).f1)
    return test.row(f"A guess every {best:.1f} s", guesses(test, best))


def _frame_differencing(validation: Part, test: Part) -> TableRow:
    curves = {side: validation.differences(side) for side in (0, 1, 3, 5)}
    windows = [BoundarySettings(min_gap_s=gap_s) for gap_s in (0.3, 0.6, 1.2)]
    (_, level), side, window = max(
        (
            (best_level(validation.truth, curves[side], window, RATE_HZ), side, window)
            for side, window in product(curves, windows)
        ),
        key=lambda trial: trial[0][0],
    )
    found = {k: c.boundaries_s(level, window, RATE_HZ) for k, c in test.differences(side).items()}
    return test.row(f"Frame differencing (side {side}, gap {window.min_gap_s} s)", found)
