"""A recipe and data in, a folder of weights with their own recipe out."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import msgspec

from ..common.errors import ActedgeError
from ..common.files import scratch_folder
from ..engines import cache_dir
from ..export import Recipe, export_bundle, load_recipe
from ..export.recipe.defaults import fitted_to_weights
from ..runtime.bundle.folder import Bundle
from .context import Changes, TrainContext, Trained, checked_output, run_training
from .data.dataset import Dataset
from .data.reading import complete, read_raw
from .data.split import check_apart, split_dataset, usable
from .output import Output
from .processes import on_first, start_accelerator
from .stages import (
    ANALYSES,
    PEOPLE,
    check_classes,
    check_recipe,
    check_weights,
    chosen_analysis,
    is_model_labelled,
    jobs_for,
    learnable_stages,
    trainable_stages,
)

logger = logging.getLogger(__name__)

Data: TypeAlias = Sequence[str | PathLike[str]] | Dataset


def train_recipe(
    recipe: Recipe | str | Path,
    data: Data,
    output: str | PathLike[str],
    *,
    validation: Data = (),
    stages: Collection[str] = (),
    labeller: str | PathLike[str] | None = None,
) -> Trained:
    """Train the recipe's `stages`, by default all that `data` can train, into a new folder.

    Without `validation`, a share of the data is held out. `labeller` is the bundle that finds the
    people in data that has only labels; by default it is the recipe's own detector and pose
    network. The same call resumes a run that was interrupted.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    if analysis := chosen_analysis(recipe, stages):
        return _train_analysis(recipe, analysis, data, validation, checked_output(output))
    possible, out = trainable_stages(recipe, stages), checked_output(output)
    read = partial(_read, recipe, data, validation, possible, bool(stages), labeller)
    fitted, chosen, training, held_out = on_first(start_accelerator(), read)

    def train(context: TrainContext) -> dict[str, Changes]:
        # All are prepared before any is trained, so that a mistake costs no training time.
        jobs = {s: jobs_for(s, fitted, training, held_out, context.cache) for s in chosen}
        for stage, (job, *_) in jobs.items():
            context.record_split(stage, PEOPLE[stage].unit, job.counts, held_out.origins())
        context.skipped = training.skipped
        return {s: context.run_jobs(s, jobs[s], is_model_labelled(s, training)) for s in chosen}

    return run_training(fitted, out, train, chosen, training, held_out)


def _train_analysis(
    recipe: Recipe, name: str, data: Data, validation: Data, out: Output
) -> Trained:
    if isinstance(data, Dataset) or isinstance(validation, Dataset):
        raise ActedgeError(f"The {name} stage learns from files, not from people's boxes.")
    check_weights(recipe, [name])
    recipe = fitted_to_weights(recipe, training=[name])
    given = recipe.analyses[name], [*map(Path, data)], [*map(Path, validation)]
    names = [name, *(str(Path(path).resolve()) for path in (*data, *validation))]
    return run_training(recipe, out, lambda context: {name: ANALYSES[name](context, *given)}, names)


def _read(
    recipe: Recipe,
    data: Data,
    validation: Data,
    possible: list[str],
    named: bool,
    labeller: str | PathLike[str] | None,
) -> tuple[Recipe, list[str], Dataset, Dataset]:
    """The recipe as fitted to its weights, the stages to train, and the data for training and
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


def _raw(data: Data, labels: list[str] | None) -> Dataset:
    if not isinstance(data, Dataset):
        return read_raw(data, labels)
    if labels is not None and data.labels != labels:
        raise ActedgeError("The validation data must list the training data's labels.")
    return data


def _plan(
    recipe: Recipe,
    parts: Sequence[Dataset],
    possible: list[str],
    named: bool,
    labeller: str | PathLike[str] | None,
) -> list[str]:
    """The stages that the data is expected to train."""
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
