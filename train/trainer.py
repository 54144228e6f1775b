"""A recipe and data in, a folder of weights with their own recipe out."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import torch

from ..engines import cache_dir
from ..export import Recipe, export_bundle, load_recipe
from ..export.recipe_defaults import fitted_to_weights
from ..export.weights import fetch_weights, is_url
from ..runtime.errors import ActedgeError
from ..runtime.files import replacing, scratch_folder
from .analyses.course import Course
from .data import read_material
from .data.material import Material
from .loop import train
from .output import RECIPE_NAME, Output, stage_changes
from .processes import on_first, start_accelerator
from .snapshot import History
from .split import labels_by_origin, split_material
from .stages import (
    STAGES,
    chosen_analysis,
    is_model_labelled,
    lessons_for,
    taught_stages,
    trainable_stages,
)
from .task import Schedule

logger = logging.getLogger(__name__)

REPORT_NAME = "training.json"

Data: TypeAlias = Sequence[str | PathLike[str]] | Material


@dataclass(frozen=True)
class Trained:
    recipe: Path
    # By network: `detector`, `pose` or a skeleton stream.
    histories: dict[str, History]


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
    read = partial(_read, recipe, data, validation, "skeleton" in possible, labeller)
    training, held_out = on_first(accelerator, read)
    chosen = possible if stages else taught_stages(possible, training)
    _check_untrained(recipe, chosen)
    recipe = fitted_to_weights(recipe, training=chosen)

    histories: dict[str, History] = {}
    with out.claimed(recipe, chosen, training, held_out) if first else nullcontext():
        accelerator.wait_for_everyone()
        # All are prepared before any is trained, so that a mistake costs no training time.
        lessons = {
            s: lessons_for(s, recipe, training, held_out, out.cache / "data") for s in chosen
        }
        report: dict[str, Any] = {}
        for stage in chosen:
            for lesson in lessons[stage]:
                history = train(lesson.task, lesson.schedule, out.logs / lesson.name, lesson.name)
                histories[lesson.name] = history
                report[lesson.name] = {
                    "model_labelled": is_model_labelled(stage, training),
                    **_outcome(lesson.schedule, history),
                }
                if first:
                    out.write_weights(lesson.name, lesson.task.network)
        if first:
            _write_report(out.folder, recipe, report, training, held_out)
            changes = {
                stage: stage_changes(
                    stage, recipe, lessons[stage], is_model_labelled(stage, training)
                )
                for stage in chosen
            }
            out.write_recipe(recipe, changes)
    accelerator.wait_for_everyone()
    return Trained(out.folder / RECIPE_NAME, histories)


def _train_analysis(
    recipe: Recipe, name: str, data: Data, validation: Data, out: Output
) -> Trained:
    if isinstance(data, Material) or isinstance(validation, Material):
        raise ActedgeError(f"The {name} stage learns from files, not from people's boxes.")
    accelerator = start_accelerator()
    on_first(accelerator, out.check)
    _check_untrained(recipe, [name])
    recipe = fitted_to_weights(recipe, training=[name])
    first, table = accelerator.is_main_process, recipe.analyses[name]
    course = Course(table, recipe.train, [*map(Path, data)], [*map(Path, validation)], out)
    identity = [name, *(str(path.resolve()) for path in (*course.data, *course.validation))]
    with out.claimed(recipe, identity) if first else nullcontext():
        accelerator.wait_for_everyone()
        torch.manual_seed(recipe.train.seed)
        changes = import_module(f".analyses.{name}", __package__).teach(course)
        if first:
            report = {key: _outcome(*run) for key, run in course.runs.items()} | course.figures
            _write_report(out.folder, recipe, report, Material([]), Material([]))
            licence = None if recipe.train.from_scratch else table.licence
            out.write_recipe(recipe, {name: {"licence": licence, **changes}})
    accelerator.wait_for_everyone()
    return Trained(out.folder / RECIPE_NAME, {key: run[1] for key, run in course.runs.items()})


def _outcome(schedule: Schedule, history: History) -> dict[str, Any]:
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
    skeletons: bool,
    labeller: str | PathLike[str] | None,
) -> tuple[Material, Material]:
    with scratch_folder() as scratch:
        own_labeller = cache(lambda: _export_labeller(recipe, scratch / "labeller"))

        def read(paths: Data, labels: list[str] | None) -> Material:
            if isinstance(paths, Material):
                return paths
            return read_material(
                paths,
                labeller=labeller or own_labeller,
                labels=labels,
                skeletons=skeletons,
                pair_labels=recipe.skeleton.pair_labels if recipe.skeleton else (),
                cache=cache_dir() / "labels",
            )

        training = read(data, None)
        if validation:
            held_out = read(validation, training.labels)
            _check_apart(training, held_out)
            training = replace(training, skipped=training.skipped + held_out.skipped)
        else:
            training, held_out = split_material(
                training, recipe.train.validation_share, recipe.train.seed
            )
    counts = [len(labels_by_origin(part)) for part in (training, held_out)]
    logger.info("Training on %d videos or clips, and validating on %d.", *counts)
    return training, held_out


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


def _check_apart(training: Material, validation: Material) -> None:
    if validation.labels != training.labels:
        raise ActedgeError("The validation material must list the training material's labels.")
    known = {Path(origin).resolve() for origin in labels_by_origin(training)}
    if both := [o for o in labels_by_origin(validation) if Path(o).resolve() in known]:
        raise ActedgeError(f"{both[0]} is in both the training and the validation data.")


def _check_untrained(recipe: Recipe, chosen: Collection[str]) -> None:
    """The other stages go into the new recipe as they are."""
    for stage in (s for s in (*STAGES, *recipe.analyses) if recipe.table(s) and s not in chosen):
        weights = recipe.table(stage).weights
        for location in weights.values() if stage == "skeleton" else [weights]:
            if not location:
                raise ActedgeError(
                    f"The {stage} stage has no weights and is not being trained. "
                    f"Set {stage}.weights, or pass --set {stage}=false."
                )
            if not is_url(location):
                fetch_weights(location)


def _write_report(
    folder: Path, recipe: Recipe, networks: dict[str, Any], training: Material, held_out: Material
) -> None:
    report = {
        "started_from": recipe.name,
        "settings": recipe.train,
        "networks": networks,
        "held_out": sorted(labels_by_origin(held_out)),
        "skipped": training.skipped,
    }
    with replacing(folder / REPORT_NAME) as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(report)))
