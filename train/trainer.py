"""A recipe and data in, a folder of weights with their own recipe out."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import torch

from ..common.errors import ActedgeError
from ..common.files import replacing, scratch_folder
from ..engines import cache_dir
from ..export import Recipe, export_bundle, load_recipe
from ..export.recipe.defaults import fitted_to_weights
from ..runtime.bundle.folder import Bundle
from .context import TrainContext
from .data.classes import Counts, announce, require_examples
from .data.dataset import Dataset, RawDataset
from .data.reading import complete, read_raw
from .data.split import check_apart, origins_of, split_dataset, usable
from .loop import train
from .output import RECIPE_NAME, Output, stage_changes
from .processes import on_first, start_accelerator
from .snapshot import TrainHistory
from .stages import (
    Stage,
    check_classes,
    check_recipe,
    check_weights,
    chosen_analysis,
    is_model_labelled,
    jobs_for,
    learnable_stages,
    trainable_stages,
)
from .task import Schedule, Scores

logger = logging.getLogger(__name__)

REPORT_NAME = "training.json"
_UNITS = {"detector": "boxes", "pose": "people", "skeleton": "clips"}

Data: TypeAlias = Sequence[str | PathLike[str]] | Dataset


@dataclass(frozen=True)
class Trained:
    recipe: Path
    # By network: `detector`, `pose` or a skeleton stream.
    histories: dict[str, TrainHistory]
    # By network and class: the examples for `training` and for `validation`, and the `score`.
    classes: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)


def train_recipe(
    recipe: Recipe | str | Path,
    data: Data,
    output: str | PathLike[str],
    *,
    validation: Data = (),
    stages: Collection[str] = (),
    labeller: str | PathLike[str] | None = None,
) -> Trained:
    """Train the recipe's `stages`, by default all that `data` can teach, into a new folder.

    Without `validation`, a share of the data is held out. `labeller` is the bundle that finds the
    people in data that has only labels; by default it is the recipe's own detector and pose
    network. The same call resumes a run that was interrupted.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    out = Output(Path(output))
    if analysis := chosen_analysis(recipe, stages):
        return _train_analysis(recipe, analysis, data, validation, out)
    possible = trainable_stages(recipe, stages)
    accelerator = start_accelerator()
    first = accelerator.is_main_process
    on_first(accelerator, out.check)
    read = partial(_read, recipe, data, validation, possible, bool(stages), labeller)
    recipe, chosen, training, held_out = on_first(accelerator, read)

    histories: dict[str, TrainHistory] = {}
    with out.claimed(recipe, chosen, training, held_out) if first else nullcontext():
        accelerator.wait_for_everyone()
        # All are prepared before any is trained, so that a mistake costs no training time.
        jobs = {s: jobs_for(s, recipe, training, held_out, out.cache / "data") for s in chosen}
        for stage in chosen:
            require_examples(stage, jobs[stage][0].counts)
            announce(stage, _UNITS[stage], jobs[stage][0].counts)
        report: dict[str, Any] = {}
        classes = {}
        for stage in chosen:
            for job in jobs[stage]:
                history = train(job.task, job.schedule, out.logs / job.name, job.name)
                histories[job.name] = history
                classes[job.name] = _by_class(job.counts, history.class_scores)
                report[job.name] = {
                    "model_labelled": is_model_labelled(stage, training),
                    **_outcome(job.schedule, history),
                }
                if first:
                    out.write_weights(job.name, job.task.network)
        if first:
            _write_report(
                out.folder, recipe, report, classes, origins_of(held_out), training.skipped
            )
            changes = {
                stage: stage_changes(stage, recipe, jobs[stage], is_model_labelled(stage, training))
                for stage in chosen
            }
            out.write_recipe(recipe, changes)
    accelerator.wait_for_everyone()
    return Trained(out.folder / RECIPE_NAME, histories, classes)


def _train_analysis(
    recipe: Recipe, name: str, data: Data, validation: Data, out: Output
) -> Trained:
    if isinstance(data, Dataset) or isinstance(validation, Dataset):
        raise ActedgeError(f"The {name} stage learns from files, not from people's boxes.")
    accelerator = start_accelerator()
    on_first(accelerator, out.check)
    check_weights(recipe, [name])
    recipe = fitted_to_weights(recipe, training=[name])
    first, table = accelerator.is_main_process, recipe.analyses[name]
    context = TrainContext(table, recipe.train, [*map(Path, data)], [*map(Path, validation)], out)
    identity = [name, *(str(path.resolve()) for path in (*context.data, *context.validation))]
    with out.claimed(recipe, identity) if first else nullcontext():
        accelerator.wait_for_everyone()
        torch.manual_seed(recipe.train.seed)
        changes = import_module(f".tasks.{name}.training", __package__).teach(context)
        classes = {key: _by_class(context.counts, own) for key, own in context.class_scores.items()}
        if first:
            report = {key: _outcome(*run) for key, run in context.runs.items()} | context.figures
            _write_report(out.folder, recipe, report, classes, context.held_out, [])
            licence = None if recipe.train.from_scratch else table.licence
            out.write_recipe(recipe, {name: {"licence": licence, **changes}})
    accelerator.wait_for_everyone()
    histories = {key: history for key, (_, history) in context.runs.items()}
    return Trained(out.folder / RECIPE_NAME, histories, classes)


def _by_class(counts: Counts, scores: Scores) -> dict[str, dict[str, Any]]:
    return {label: {**n._asdict(), "score": scores.get(label)} for label, n in counts.items()}


def _outcome(schedule: Schedule, history: TrainHistory) -> dict[str, Any]:
    return {
        "schedule": asdict(schedule),
        "kept_step": history.best_step or schedule.steps,
        "validation": history.scores,
        "samples_per_s": history.samples_per_s,
        "waiting_share": history.waiting_share,
    }


def _read(
    recipe: Recipe,
    data: Data,
    validation: Data,
    possible: list[Stage],
    named: bool,
    labeller: str | PathLike[str] | None,
) -> tuple[Recipe, list[Stage], Dataset, Dataset]:
    """The recipe as fitted to its weights, the stages to train, and the material for training and
    for validation. If the user `named` the stages, they are all that are `possible`."""
    parts = [_raw(data, None)]
    if validation:
        parts.append(_raw(validation, parts[0].labels))
        check_apart(*(raw.origins() for raw in parts))
    planned = _plan(recipe, parts, possible, named, labeller)
    fitted = fitted_to_weights(recipe, training=planned)
    check_recipe(fitted, planned, parts)
    with scratch_folder() as scratch:
        finder = labeller or cache(lambda: _export_labeller(recipe, scratch / "labeller"))
        pairs = fitted.skeleton.pair_labels if fitted.skeleton else ()
        training, *others = (
            given
            if isinstance(given, Dataset)
            else complete(raw, finder, "skeleton" in planned, pairs, cache_dir() / "labels")
            for given, raw in zip((data, validation), parts, strict=False)
        )
    chosen = possible if named else learnable_stages(possible, training)
    if chosen != planned:
        check_weights(recipe, chosen)
        fitted = fitted_to_weights(recipe, training=chosen)
    if others:
        training = replace(usable(training, chosen), skipped=training.skipped + others[0].skipped)
        held_out = usable(others[0], chosen)
    else:
        settings = recipe.train
        training, held_out = split_dataset(
            training, settings.validation_share, settings.seed, chosen
        )
    check_classes(chosen, training, held_out)
    return fitted, chosen, training, held_out


def _raw(data: Data, labels: list[str] | None) -> RawDataset:
    if not isinstance(data, Dataset):
        return read_raw(data, labels)
    if labels is not None and data.labels != labels:
        raise ActedgeError("The validation material must list the training material's labels.")
    return RawDataset(data.labels, data.videos, data.clips, skipped_labels=set(data.given_labels))


def _plan(
    recipe: Recipe,
    parts: Sequence[RawDataset],
    possible: list[Stage],
    named: bool,
    labeller: str | PathLike[str] | None,
) -> list[Stage]:
    """The stages that the data is expected to teach."""
    raw = parts[0]
    finds_joints = bool(Bundle(labeller).manifest.pose if labeller else recipe.pose)
    planned = possible if named else learnable_stages(possible, raw, finds_joints)
    has_joints = raw.clips or any(video.has_joints for video in raw.videos)
    if {"pose", "skeleton"} & set(planned) and not (has_joints or finds_joints):
        raise ActedgeError(
            f"The data has no joints, and {labeller or f'the recipe {recipe.name}'} has no pose "
            "stage to find them. Pass --labeller with a bundle that has one."
        )
    return planned


def _export_labeller(recipe: Recipe, folder: Path) -> Path:
    if not (recipe.detector and recipe.detector.weights) or (
        recipe.pose and not recipe.pose.weights
    ):
        raise ActedgeError(
            f"The data does not say where the people are, and the recipe {recipe.name} has no "
            "trained networks to find them. Pass --labeller BUNDLE."
        )
    logger.info("Exporting the recipe %s, which will find the people in the data.", recipe.name)
    finder = msgspec.structs.replace(recipe, skeleton=None, analyses={})
    return export_bundle(finder, folder, precision="fp32").bundle


def _write_report(
    folder: Path,
    recipe: Recipe,
    networks: dict[str, Any],
    classes: dict[str, Any],
    held_out: Collection[str],
    skipped: list[str],
) -> None:
    report = {
        "started_from": recipe.name,
        "settings": recipe.train,
        "networks": networks,
        "classes": classes,
        "held_out": sorted(held_out),
        "skipped": skipped,
    }
    with replacing(folder / REPORT_NAME) as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(report)))
