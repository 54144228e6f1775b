"""Which of a recipe's stages some data can teach, and the lessons for each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import msgspec
import torch

from ..common.errors import ActedgeError
from ..evaluate.datasets.rows import Mistakes
from ..export.recipe.schema import Recipe, StageTraining, Training
from ..export.recipe.weights import fetch_weights, is_url
from .data.classes import count_examples, require_examples
from .data.dataset import Dataset, RawDataset
from .data.split import box_labels
from .job import TrainJob
from .task import Schedule
from .tasks.detector.training import check_detector, detector_job
from .tasks.pose import check_pose, pose_job
from .tasks.skeleton import check_skeleton, skeleton_jobs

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


def learnable_stages(
    possible: Collection[Stage], data: Dataset | RawDataset, joints_to_come: bool = False
) -> list[Stage]:
    """A network's own boxes and joints teach it nothing, so they count only as a last resort.

    Of a draft, it is what labelling is expected to give.
    """
    keyframes = [(v.model_labelled, key) for v in data.videos for key in v.keyframes]
    has_actions = {by_model for by_model, key in keyframes if key.actions.any()}
    if isinstance(data, RawDataset):
        has_actions |= {True} if data.segments else set()
        has_joints = joints_to_come or any(video.has_joints for video in data.videos)
        has_clips, labels = bool(data.clips or (has_actions and has_joints)), data.given_labels()
    else:
        has_clips, labels = bool(data.clips), data.given_labels | {c.label for c in data.clips}
    has_skeletons = "skeleton" in possible and has_clips and len(labels) > 1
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


def check_weights(recipe: Recipe, chosen: Collection[str]) -> None:
    """The stages that are not `chosen` go into the new recipe as they are."""
    mistakes = Mistakes()
    for stage in (s for s in (*STAGES, *recipe.analyses) if recipe.table(s) and s not in chosen):
        weights = recipe.table(stage).weights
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


def check_recipe(recipe: Recipe, chosen: Collection[Stage], parts: Sequence[RawDataset]) -> None:
    """Name all that keeps the recipe from learning this data, before any of it is labelled."""
    mistakes = Mistakes()
    with mistakes:
        check_weights(recipe, chosen)
    with mistakes:
        if "detector" in chosen:
            check_detector(recipe, parts[0].labels)
    with mistakes:
        if "pose" in chosen:
            videos = [video for part in parts for video in part.videos]
            check_pose(recipe, videos, to_be_labelled=bool(parts[0].segments))
    with mistakes:
        if "skeleton" in chosen:
            check_skeleton(recipe, parts[0].labels, len(parts[0].given_labels()))
    mistakes.raise_any()


def check_classes(chosen: Collection[Stage], training: Dataset, validation: Dataset) -> None:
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


def is_model_labelled(stage: Stage, dataset: Dataset) -> bool:
    parts = dataset.clips if stage == "skeleton" else dataset.videos
    return any(part.model_labelled for part in parts)


def jobs_for(
    stage: Stage, recipe: Recipe, training: Dataset, validation: Dataset, cache: Path
) -> list[TrainJob]:
    """With the recipe's `[train]` table applied to their schedules."""
    settings = recipe.train
    torch.manual_seed(settings.seed)
    if stage == "skeleton":
        jobs = skeleton_jobs(recipe, training, validation)
    else:
        make = detector_job if stage == "detector" else pose_job
        jobs = [make(recipe, training, validation, cache)]
    return [with_settings(job, stage, recipe) for job in jobs]


def with_settings(job: TrainJob, stage: Stage, recipe: Recipe) -> TrainJob:
    overrides = getattr(recipe.train, stage)
    return replace(job, schedule=adjusted(job.schedule, overrides, recipe.train))


def adjusted(schedule: Schedule, overrides: StageTraining, settings: Training) -> Schedule:
    table = msgspec.structs.asdict(overrides)
    given = {key: table[key] for key in StageTraining.__struct_fields__ if table[key] is not None}
    given |= {key: getattr(settings, key) for key in ("seed", "mixed_precision", "workers")}
    return replace(schedule, **given)
