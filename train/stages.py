"""How each stage is trained, and which of a recipe's stages can learn from some data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..common.errors import ActedgeError
from ..evaluate.datasets.rows import Mistakes
from ..export.recipe.schema import Recipe
from ..export.recipe.weights import fetch_weights, is_url
from .context import Changes, TrainContext, TrainJob
from .data.classes import count_examples, require_examples
from .data.dataset import Dataset
from .data.split import box_labels
from .tasks.boundaries.training import train_boundaries
from .tasks.clips.training import train_clips
from .tasks.detector.training import check_detector, detector_jobs
from .tasks.pose import check_pose, pose_jobs
from .tasks.segments.training import train_segments
from .tasks.skeleton import check_skeleton, skeleton_jobs


@dataclass(frozen=True)
class PeopleStage:
    """One of the chain that follows people. They learn from one data set, in one run."""

    unit: str  # What its examples are, in messages.
    # Raises if the recipe cannot learn the training and validation data, before any is labelled.
    check: Callable[[Recipe, Sequence[Dataset]], object]
    # From the recipe, the training and validation data, and a folder for decoded frames.
    jobs: Callable[[Recipe, Dataset, Dataset, Path], list[TrainJob]]


PEOPLE = {
    "detector": PeopleStage("boxes", check_detector, detector_jobs),
    "pose": PeopleStage("people", check_pose, pose_jobs),
    "skeleton": PeopleStage("clips", check_skeleton, skeleton_jobs),
}
# Each takes its table of the recipe and the paths for training and validation, and reads those.
ANALYSES: dict[str, Callable[[TrainContext, Any, list[Path], list[Path]], Changes]] = {
    "clips": train_clips,
    "segments": train_segments,
    "boundaries": train_boundaries,
}


def jobs_for(
    stage: str, recipe: Recipe, training: Dataset, validation: Dataset, cache: Path
) -> list[TrainJob]:
    torch.manual_seed(recipe.train.seed)
    return PEOPLE[stage].jobs(recipe, training, validation, cache)


def chosen_analysis(recipe: Recipe, wanted: Collection[str]) -> str | None:
    """The analysis to train, if any. Each has its own kind of data, and so a run of its own."""
    of_people = recipe.tables.keys() & PEOPLE.keys()
    names = set(wanted) or (set() if of_people else set(recipe.analyses))
    if not names & recipe.analyses.keys():
        return None
    if len(names) > 1:
        raise ActedgeError(f"Train one of {', '.join(sorted(names))} at a time, with --stage.")
    if (name := names.pop()) not in ANALYSES:
        raise ActedgeError(f"The {name} stage cannot be trained.")
    return name


def trainable_stages(recipe: Recipe, wanted: Collection[str]) -> list[str]:
    """Those of `wanted`, or of all, for which the recipe has a PyTorch network."""
    onnx = [s for s in ("detector", "pose") if getattr(recipe.tables.get(s), "convention", None)]
    possible = [
        stage
        for stage in PEOPLE
        if stage in recipe.tables and (recipe.train.from_scratch or stage not in onnx)
    ]
    for stage in wanted:
        if stage not in possible:
            raise ActedgeError(
                f"The recipe {recipe.name} has no {stage} stage that can be trained (an ONNX "
                f"file cannot). It has: {', '.join(possible) or 'none'}."
            )
    return [stage for stage in possible if not wanted or stage in wanted]


def learnable_stages(
    possible: Collection[str], data: Dataset, joints_to_come: bool | None = None
) -> list[str]:
    """A network's own boxes and joints are nothing new to it, so they count only as a last resort.

    Before labelling, `joints_to_come` says whether it will find joints, and this is a forecast.
    """
    keyframes = [(v.model_labelled, key) for v in data.videos for key in v.keyframes]
    has_actions = {by_model for by_model, key in keyframes if key.actions.any()}
    if joints_to_come is not None:
        has_actions |= {True} if data.segments else set()
        has_joints = joints_to_come or any(video.has_joints for video in data.videos)
        has_clips, labels = bool(data.clips or (has_actions and has_joints)), data.used_labels()
    else:
        has_clips, labels = bool(data.clips), data.given_labels | {c.label for c in data.clips}
    has_skeletons = "skeleton" in possible and has_clips and len(labels) > 1
    learnable = {
        "detector": False in has_actions or (bool(has_actions) and not has_skeletons),
        "pose": any(key.keypoints[..., 2].any() for by_model, key in keyframes if not by_model),
        "skeleton": has_skeletons,
    }
    stages = [stage for stage in possible if learnable[stage]]
    if not stages:
        raise ActedgeError(
            f"The data cannot train any of the recipe's stages ({', '.join(possible) or 'none'}). "
            "A detector needs boxes with actions, a pose network joints, and a skeleton network "
            "clips of at least two classes."
        )
    return stages


def check_weights(recipe: Recipe, chosen: Collection[str]) -> None:
    """The stages that are not `chosen` go into the new recipe as they are."""
    mistakes = Mistakes()
    for stage in (stage for stage in recipe.tables if stage not in chosen):
        weights = recipe.tables[stage].weights
        with mistakes:
            for location in weights.values() if stage == "skeleton" else [weights]:
                if not location:
                    raise ActedgeError(
                        f"The {stage} stage has no weights and is not being trained. "
                        f"Set {stage}.weights, or pass --set {stage}=false."
                    )
                if not is_url(location):
                    fetch_weights(location)
    mistakes.raise_any()


def check_recipe(recipe: Recipe, chosen: Collection[str], parts: Sequence[Dataset]) -> None:
    """Name all that keeps the recipe from learning this data, before any of it is labelled."""
    mistakes = Mistakes()
    with mistakes:
        check_weights(recipe, chosen)
    for stage in chosen:
        with mistakes:
            PEOPLE[stage].check(recipe, parts)
    mistakes.raise_any()


def check_classes(chosen: Collection[str], training: Dataset, validation: Dataset) -> None:
    """Refuse a class that a stage was meant to learn, and has nothing to learn from."""
    labels, remedy = training.labels, "Or name the stages to train with --stage."
    if training.skipped:
        remedy = f"What was skipped says why, such as: {training.skipped[0]}."
    if "detector" in chosen:
        boxes = (label for video in training.videos for label in box_labels(video))
        require_examples("detector", count_examples(labels, boxes, ()), remedy)
    if "skeleton" in chosen:
        counts = count_examples(labels, (clip.label for clip in training.clips), ())
        given = training.given_labels | {clip.label for clip in validation.clips}
        require_examples("skeleton", {labels[n]: counts[labels[n]] for n in sorted(given)}, remedy)


def is_model_labelled(stage: str, dataset: Dataset) -> bool:
    parts = dataset.clips if stage == "skeleton" else dataset.videos
    return any(part.model_labelled for part in parts)
