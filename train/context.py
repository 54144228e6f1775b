"""What every kind of training shares: it claims a folder, fits networks, and writes a recipe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import nn

from ..export.recipe.schema import Recipe, StageTraining
from .data.classes import Counts, announce, require_examples
from .data.dataset import Dataset
from .loop import train
from .output import RECIPE_NAME, Output
from .processes import on_first, start_accelerator
from .snapshot import TrainHistory
from .task import Schedule, Scores, Task

_MODEL_LABELLED = "Trained on model-labelled data."

# The keys of a stage's table in the recipe that training has changed.
Changes: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Trained:
    recipe: Path
    # By network: `detector`, `pose` or a skeleton stream.
    histories: dict[str, TrainHistory]
    # By network and class: the examples for `training` and for `validation`, and the `score`.
    classes: dict[str, dict[str, dict[str, Any]]]


@dataclass(frozen=True)
class TrainJob:
    """One network to train. Its state dict becomes `<name>.safetensors`."""

    name: str
    task: Task
    # The stage's own choice, which the recipe's `[train]` table may change.
    schedule: Schedule
    # The keys of the stage's table in the recipe that change, besides `weights`.
    changes: Mapping[str, Any] = field(default_factory=dict)
    counts: Counts = field(default_factory=dict)


def checked_output(folder: str | PathLike[str]) -> Output:
    """Refuses a folder that is taken, before any time goes into reading the data."""
    output = Output(Path(folder))
    on_first(start_accelerator(), output.check)
    return output


def run_training(
    recipe: Recipe,
    output: Output,
    train_stages: Callable[[TrainContext], Mapping[str, Changes]],
    names: Sequence[str],
    *data: Dataset,
) -> Trained:
    """Start a run, or resume the one that has the same recipe, `names` and `data`."""
    accelerator = start_accelerator()
    first = accelerator.is_main_process
    context = TrainContext(recipe, output, first)
    with output.claimed(recipe, names, *data) if first else nullcontext():
        accelerator.wait_for_everyone()
        torch.manual_seed(recipe.train.seed)
        changes = train_stages(context)
        if first:
            output.write_report(context.report())
            output.write_recipe(
                recipe, {s: {"licence": context.licence(s), **own} for s, own in changes.items()}
            )
    accelerator.wait_for_everyone()
    return Trained(output.folder / RECIPE_NAME, context.histories, context.classes)


class TrainContext:
    """What a stage trains and saves through. It collects the run's report on the way."""

    def __init__(self, recipe: Recipe, output: Output, is_first: bool) -> None:
        self.settings = recipe.train
        # Shared by all processes, kept when a run is interrupted, and deleted once it is done.
        self.cache = output.cache / "data"
        self.histories: dict[str, TrainHistory] = {}
        self.classes: dict[str, dict[str, dict[str, Any]]] = {}
        # By network, whether or not it was learned in the loop.
        self.figures: dict[str, dict[str, Any]] = {}
        self.skipped: list[str] = []
        self._recipe, self._output, self._is_first = recipe, output, is_first
        self._counts: Counts = {}
        self._held_out: set[str] = set()
        self._model_labelled: set[str] = set()

    def record_split(
        self, stage: str, unit: str, counts: Counts, held_out: Iterable[str | Path]
    ) -> None:
        """Refuses a class that has nothing to learn from."""
        require_examples(stage, counts)
        announce(stage, unit, counts)
        self._counts = counts
        self._held_out.update(map(str, held_out))

    def record_scores(self, name: str, scores: Scores) -> None:
        """A network's score for each class."""
        self.classes[name] = {
            label: {**n._asdict(), "score": scores.get(label)} for label, n in self._counts.items()
        }

    def fit(
        self, name: str, task: Task, schedule: Schedule, overrides: StageTraining
    ) -> TrainHistory:
        """Train in place. A run that is resumed comes here again, with the same names."""
        given = {key: getattr(overrides, key) for key in StageTraining.__struct_fields__}
        given |= {k: getattr(self.settings, k) for k in ("seed", "mixed_precision", "workers")}
        schedule = replace(schedule, **{k: v for k, v in given.items() if v is not None})
        history = self.histories[name] = train(task, schedule, self._output.logs / name, name)
        self.record_scores(name, history.class_scores)
        self.figures[name] = {
            "schedule": asdict(schedule),
            "kept_step": history.best_step or schedule.steps,
            "validation": history.scores,
            "samples_per_s": history.samples_per_s,
            "waiting_share": history.waiting_share,
        }
        return history

    def save(self, name: str, network: nn.Module) -> str:
        if self._is_first:
            self._output.write_weights(name, network)
        return f"{name}.safetensors"

    def run_jobs(self, stage: str, jobs: Sequence[TrainJob], model_labelled: bool) -> Changes:
        """Fit and save the networks of one of the stages that follow people."""
        files = {}
        for job in jobs:
            self._counts = job.counts
            self.fit(job.name, job.task, job.schedule, getattr(self.settings, stage))
            self.figures[job.name]["model_labelled"] = model_labelled
            files[job.name] = self.save(job.name, job.task.network)
        if model_labelled:
            self._model_labelled.add(stage)
        # Only the skeleton stage has several, which are named after its streams.
        return {"convention": None, **jobs[0].changes, "weights": files.get(stage, files)}

    def licence(self, stage: str) -> str | None:
        """It goes on into the bundle's manifest, and so carries where the weights came from."""
        licence = "" if self.settings.from_scratch else self._recipe.tables[stage].licence or ""
        if stage in self._model_labelled and _MODEL_LABELLED not in licence:
            licence = f"{licence} {_MODEL_LABELLED}".strip()
        return licence or None

    def report(self) -> dict[str, Any]:
        return {
            "started_from": self._recipe.name,
            "settings": self.settings,
            "networks": self.figures,
            "classes": self.classes,
            "held_out": sorted(self._held_out),
            "skipped": self.skipped,
        }
