"""From videos, with or without boundaries, to weights and a threshold."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np
import torch

from ....common.errors import ActedgeError
from ....export.recipe.schema import StageTraining
from ....export.recipe.weights import fetch_weights
from ....export.stages.boundaries import BoundaryRecipe, analysis_of
from ....models.boundaries import SideDistance, Vclr
from ...context import Changes, TrainContext
from ...data.classes import Count
from ...frame_cache import TickCache
from ...processes import on_first, start_accelerator
from ...task import Schedule, Scores
from .networks import InitialEncoder, new_encoder, read_encoder, with_motion
from .pretraining import Pretraining, Tuples
from .task import BoundaryTask, Curves
from .videos import VideoSplit, count_boundaries, read_videos

logger = logging.getLogger(__name__)

_NAME = "boundaries"
_PRETRAINING_EPOCHS, _PRETRAINING_BATCH = 100, 16
_CLASSIFIER_EPOCHS, _CLASSIFIER_BATCH = 10, 4
_FEWEST_STEPS = 300
_NEW_RATE, _TUNING_RATE = 3e-3, 3e-4
_MOST_VIDEOS_FOR_RATE = 500


def train_boundaries(
    context: TrainContext, table: BoundaryRecipe, data: list[Path], validation: list[Path]
) -> Changes:
    analysis, settings = analysis_of(table), context.settings
    videos = read_videos(data, validation, settings.validation_share, settings.seed)
    count = Count(*(count_boundaries(p.values()) for p in (videos.labelled, videos.validation)))
    if videos.labelled and not count.training:
        raise ActedgeError("The labelled training videos hold no boundary.")
    torch.manual_seed(settings.seed)
    if settings.from_scratch:
        initial = new_encoder(table.train)
    elif table.weights:
        initial = read_encoder(fetch_weights(table.weights, table.licence))
    else:
        raise ActedgeError(
            "The boundaries stage has no weights. Set boundaries.weights, or pass --from-scratch."
        )
    pretrains = table.train.pretrain
    if pretrains is None:
        pretrains = not (videos.labelled and initial.classifier)
    if pretrains or videos.labelled:
        initial = with_motion(initial, table.train.motion)
    elif settings.from_scratch:
        raise ActedgeError("With no labels, no weights and `pretrain = false`, nothing is learned.")

    if videos.labelled:
        held_out = (videos.paths[video] for video in videos.validation)
        context.record_split(_NAME, "boundaries", {"boundary": count}, held_out)
    cache = TickCache(videos.paths, analysis, context.cache)
    if pretrains:
        examples = Tuples(cache, videos.training, table.rate_hz)
        initial = _pretrain(context, initial, examples, table.train.pretraining)
    if videos.labelled:
        network = initial.boundary_net(table.train.compare_sides)
        task = BoundaryTask(network, cache, table, videos.labelled, videos.validation)
        schedule = _schedule(context, len(task.examples), _CLASSIFIER_EPOCHS, _CLASSIFIER_BATCH)
        scores = context.fit(_NAME, task, schedule, table.train.classifier).scores
        weights = context.save(_NAME, network)
    else:
        encoder = initial.vclr().eval()
        scores = _distance_scores(encoder, cache, table, videos)
        weights = context.save(_NAME, encoder)
    context.classes.pop(f"{_NAME}-pretraining", None)
    if "f1" in scores:
        context.record_scores(_NAME, {"boundary": scores["f1"]})
        logger.info("boundaries: F1 %.3f on the videos that chose the threshold.", scores["f1"])
    return {"weights": weights, "threshold": scores.get("threshold", 0.5)}


def _pretrain(
    context: TrainContext, initial: InitialEncoder, examples: Tuples, overrides: StageTraining
) -> InitialEncoder:
    if len(examples) < 2:
        raise ActedgeError(
            "Pre-training tells videos apart, so it needs at least two, or one of 15 s. "
            "Add some, or set `pretrain = false` under [boundaries.train]."
        )
    network = initial.vclr()
    schedule = _schedule(context, len(examples), _PRETRAINING_EPOCHS, _PRETRAINING_BATCH)
    steps, batch = overrides.steps or schedule.steps, overrides.batch or schedule.batch
    task = Pretraining(network, examples, steps, batch)
    context.fit(f"{_NAME}-pretraining", task, schedule, overrides)
    return initial.after(network)


def _schedule(context: TrainContext, examples: int, epochs: int, batch: int) -> Schedule:
    rate = _NEW_RATE if context.settings.from_scratch else _TUNING_RATE
    return Schedule(max(epochs * examples // batch, _FEWEST_STEPS), batch, rate, validations=4)


def _distance_scores(
    encoder: Vclr, cache: TickCache, table: BoundaryRecipe, videos: VideoSplit
) -> Scores:
    accelerator = start_accelerator()

    def measure() -> Scores:
        curves = Curves(encoder.to(accelerator.device), SideDistance(), cache, table)
        if videos.validation:
            return curves.best(videos.validation)
        some = np.random.default_rng(0).permutation(videos.training)[:_MOST_VIDEOS_FOR_RATE]
        return curves.at_rate(some.tolist(), table.train.event_s)

    scores = on_first(accelerator, measure)
    encoder.cpu()
    return scores
