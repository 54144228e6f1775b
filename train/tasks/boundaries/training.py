"""From videos, with or without boundaries, to weights and a threshold."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import torch

from ....common.errors import ActedgeError
from ....export.recipe.weights import fetch_weights
from ....export.stages.boundaries import BoundaryRecipe, analysis_of
from ....models.boundaries import SideDistance, Vclr
from ...context import Course
from ...data.classes import Count
from ...frame_cache import TickStore
from ...processes import on_first, start_accelerator
from ...task import Schedule, Scores
from .networks import Start, new_start, read_start, with_motion
from .pretraining import Pretraining, Tuples
from .task import Classifying, Curves
from .videos import Videos, count_boundaries, read_videos

logger = logging.getLogger(__name__)

_NAME = "boundaries"
_PRETRAINING_EPOCHS, _PRETRAINING_BATCH = 100, 16
_CLASSIFIER_EPOCHS, _CLASSIFIER_BATCH = 10, 4
_FEWEST_STEPS = 300
_NEW_RATE, _TUNING_RATE = 3e-3, 3e-4
_MOST_VIDEOS_FOR_RATE = 500


def teach(course: Course) -> dict[str, Any]:
    table: BoundaryRecipe = course.table
    analysis, settings = analysis_of(table), course.settings
    videos = read_videos(course.data, course.validation, settings.validation_share, settings.seed)
    count = Count(*(count_boundaries(p.values()) for p in (videos.labelled, videos.validation)))
    if videos.labelled and not count.training:
        raise ActedgeError("The labelled training videos hold no boundary.")
    torch.manual_seed(settings.seed)
    if settings.from_scratch:
        start = new_start(table.train)
    elif table.weights:
        start = read_start(fetch_weights(table.weights, table.licence))
    else:
        raise ActedgeError(
            "The boundaries stage has no weights. Set boundaries.weights, or pass --from-scratch."
        )
    pretrains = table.train.pretrain
    if pretrains is None:
        pretrains = not (videos.labelled and start.classifier)
    if pretrains or videos.labelled:
        start = with_motion(start, table.train.motion)
    elif settings.from_scratch:
        raise ActedgeError("With no labels, no weights and `pretrain = false`, nothing is learned.")

    if videos.labelled:
        held_out = (videos.paths[video] for video in videos.validation)
        course.record_split(_NAME, "boundaries", {"boundary": count}, held_out)
    store = TickStore(videos.paths, analysis, course.cache)
    if pretrains:
        start = _pretrain(course, start, Tuples(store, videos.training, table.rate_hz))
    if videos.labelled:
        network = start.boundary_net(table.train.compare_sides)
        task = Classifying(network, store, table, videos.labelled, videos.validation)
        schedule = _schedule(course, len(task.examples), _CLASSIFIER_EPOCHS, _CLASSIFIER_BATCH)
        scores = course.fit(_NAME, task, schedule, table.train.classifier).scores
        weights = course.save(_NAME, network)
    else:
        encoder = start.vclr().eval()
        scores = _distance_scores(encoder, store, table, videos)
        weights = course.save(_NAME, encoder)
    course.class_scores.pop(f"{_NAME}-pretraining", None)
    if "f1" in scores:
        course.class_scores[_NAME] = {"boundary": scores["f1"]}
        logger.info("boundaries: F1 %.3f on the videos that chose the threshold.", scores["f1"])
    return {"weights": weights, "threshold": scores.get("threshold", 0.5)}


def _pretrain(course: Course, start: Start, examples: Tuples) -> Start:
    if len(examples) < 2:
        raise ActedgeError(
            "Pre-training tells videos apart, so it needs at least two, or one of 15 s. "
            "Add some, or set `pretrain = false` under [boundaries.train]."
        )
    network, overrides = start.vclr(), course.table.train.pretraining
    schedule = _schedule(course, len(examples), _PRETRAINING_EPOCHS, _PRETRAINING_BATCH)
    steps, batch = overrides.steps or schedule.steps, overrides.batch or schedule.batch
    task = Pretraining(network, examples, steps, batch)
    course.fit(f"{_NAME}-pretraining", task, schedule, overrides)
    return start.after(network)


def _schedule(course: Course, examples: int, epochs: int, batch: int) -> Schedule:
    rate = _NEW_RATE if course.settings.from_scratch else _TUNING_RATE
    return Schedule(max(epochs * examples // batch, _FEWEST_STEPS), batch, rate, validations=4)


def _distance_scores(
    encoder: Vclr, store: TickStore, table: BoundaryRecipe, videos: Videos
) -> Scores:
    accelerator = start_accelerator()

    def measure() -> Scores:
        curves = Curves(encoder.to(accelerator.device), SideDistance(), store, table)
        if videos.validation:
            return curves.best(videos.validation)
        some = np.random.default_rng(0).permutation(videos.training)[:_MOST_VIDEOS_FOR_RATE]
        return curves.at_rate(some.tolist(), table.train.event_s)

    scores = on_first(accelerator, measure)
    encoder.cpu()
    return scores
