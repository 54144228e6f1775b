"""Which of a recipe's stages some data can teach, and the lessons for each."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import msgspec
import torch

from ..export.recipe import Recipe
from ..export.recipe_training import StageTraining, Training
from ..runtime.errors import ActedgeError
from .data.material import Material
from .lesson import Lesson
from .task import Schedule
from .tasks.detector import detector_lesson
from .tasks.pose import pose_lesson
from .tasks.skeleton import skeleton_lessons

Stage: TypeAlias = Literal["detector", "pose", "skeleton"]
STAGES: tuple[Stage, ...] = get_args(Stage)


def chosen_analysis(recipe: Recipe, wanted: Collection[str]) -> str | None:
    """The analysis to train, if any. Each has its own kind of data, and so a run of its own."""
    of_people = any(recipe.table(stage) for stage in STAGES)
    names = set(wanted) or (set() if of_people else set(recipe.analyses))
    if not names & recipe.analyses.keys():
        return None
    if len(names) > 1:
        raise ActedgeError(f"Train one of {', '.join(sorted(names))} at a time, with --stage.")
    return names.pop()


def trainable_stages(recipe: Recipe, wanted: Collection[str]) -> list[Stage]:
    """Those of `wanted`, or of all, for which the recipe has a PyTorch network."""
    onnx = {"detector": recipe.detector, "pose": recipe.pose}
    possible = [
        stage
        for stage in STAGES
        if getattr(recipe, stage)
        and (recipe.train.from_scratch or not getattr(onnx.get(stage), "convention", None))
    ]
    for stage in wanted:
        if stage not in possible:
            raise ActedgeError(
                f"The recipe {recipe.name} has no {stage} stage that can be trained (an ONNX "
                f"file cannot). It has: {', '.join(possible) or 'none'}."
            )
    return [stage for stage in possible if not wanted or stage in wanted]


def taught_stages(possible: Collection[Stage], material: Material) -> list[Stage]:
    """A network's own boxes and joints teach it nothing, so they count only as a last resort."""
    keyframes = [(v.model_labelled, key) for v in material.videos for key in v.keyframes]
    has_actions = {by_model for by_model, key in keyframes if key.actions.any()}
    has_skeletons = "skeleton" in possible and len({clip.label for clip in material.clips}) > 1
    taught = {
        "detector": False in has_actions or (bool(has_actions) and not has_skeletons),
        "pose": any(key.keypoints[..., 2].any() for by_model, key in keyframes if not by_model),
        "skeleton": has_skeletons,
    }
    stages = [stage for stage in possible if taught[stage]]
    if not stages:
        raise ActedgeError(
            f"The data cannot teach any of the recipe's stages ({', '.join(possible) or 'none'}). "
            "A detector needs boxes with actions, a pose network joints, and a skeleton network "
            "clips of at least two classes."
        )
    return stages


def is_model_labelled(stage: Stage, material: Material) -> bool:
    parts = material.clips if stage == "skeleton" else material.videos
    return any(part.model_labelled for part in parts)


def lessons_for(
    stage: Stage, recipe: Recipe, training: Material, validation: Material, cache: Path
) -> list[Lesson]:
    """With the recipe's `[train]` table applied to their schedules."""
    settings = recipe.train
    torch.manual_seed(settings.seed)
    if stage == "skeleton":
        lessons = skeleton_lessons(recipe, training, validation)
    else:
        make = detector_lesson if stage == "detector" else pose_lesson
        lessons = [make(recipe, training, validation, cache)]
    return [with_settings(lesson, stage, recipe) for lesson in lessons]


def with_settings(lesson: Lesson, stage: Stage, recipe: Recipe) -> Lesson:
    overrides = getattr(recipe.train, stage)
    return replace(lesson, schedule=adjusted(lesson.schedule, overrides, recipe.train))


def adjusted(schedule: Schedule, overrides: StageTraining, settings: Training) -> Schedule:
    table = msgspec.structs.asdict(overrides)
    given = {key: table[key] for key in StageTraining.__struct_fields__ if table[key] is not None}
    given |= {key: getattr(settings, key) for key in ("seed", "mixed_precision", "workers")}
    return replace(schedule, **given)
