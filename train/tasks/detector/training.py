"""From a recipe and labelled videos to a detector's task, schedule and new recipe keys."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ....common.errors import ActedgeError
from ....common.toml_files import suggestion
from ....export.recipe.schema import DetectorRecipe, DetectorTraining, Recipe
from ....export.stages.detector import detector_size
from ....export.stages.detector_heads import YowoHead
from ....models.yowo import ANCHORS, Yowo
from ...context import TrainJob
from ...data.classes import count_examples
from ...data.dataset import Dataset
from ...frame_cache import Sampling
from ...task import Schedule
from ..augmentation import Augmentation, may_mirror
from .anchors import fit_anchors, mean_best_iou
from .examples import DetectorExamples
from .network import InitialDetector, initial_detector, relabel, set_priors, typical_weight
from .task import DetectorTask

logger = logging.getLogger(__name__)

_BATCH = 16
# Anchors that fit at least this well are worth more than new ones, since the weights know them.
_GOOD_ANCHORS_IOU = 0.6
_NEARLY_ALL = 0.95
# A rate in proportion to the weights moves a narrow network and a wide one equally far.
_FINE_TUNING_RATE = 0.002
_SCRATCH_RATE = 0.05
_CLASS_LAYER_FACTOR = 30.0


def detector_jobs(
    recipe: Recipe, training: Dataset, validation: Dataset, cache: Path
) -> list[TrainJob]:
    """`cache` takes the decoded frames, unless the recipe names a folder for them."""
    detector, settings = recipe.detector, recipe.train.detector
    assert detector
    if not any(key.actions.any() for video in training.videos for key in video.keyframes):
        raise ActedgeError("The detector needs boxes with actions, and the training data has none.")
    initial = check_detector(recipe, [training])

    sampling = Sampling(
        recipe.rate_hz,
        recipe.tracking.reset_gap_s,
        detector.clip_frames,
        detector_size(detector),
        detector.resize,
    )
    folder = Path(settings.frame_store) if settings.frame_store else cache / "frames"
    augmentation = Augmentation(
        may_mirror(training.labels, settings.mirror), settings.jitter, settings.colour
    )
    examples = DetectorExamples(training.videos, training.labels, sampling, folder, augmentation)
    if not (examples.actions > 0).any():
        raise ActedgeError("No labelled box lies inside its video, so the detector has no data.")
    held_out = DetectorExamples(validation.videos, training.labels, sampling, folder)

    overlapping = bool(((examples.actions > 0).sum(axis=1) > 1).any())
    if overlapping and not detector.multi_label:
        logger.info("detector: some people have several labels, so multi_label is now true.")
    changes: dict[str, Any] = {"multi_label": detector.multi_label or overlapping}
    if isinstance(initial.network, Yowo):
        changes["anchors"] = _anchors(detector, settings, initial, examples)
        if changes["multi_label"] or settings.exclusive is not None:
            exclusive = _exclusive(detector, settings, initial, examples)
            changes |= {"multi_label": True, "exclusive_labels": len(exclusive)}
            for clips in examples, held_out:
                clips.put_first(exclusive)
    if not initial.labels:
        set_priors(initial.network, examples.box_sizes())
    changes["labels"] = examples.labels
    schedule = _schedule(initial, len(examples), settings.batch or _BATCH)
    relabel(initial.network, initial.labels, examples.labels, examples.label_shares())
    task = DetectorTask(
        initial.network, msgspec.structs.replace(detector, **changes), examples, held_out
    )
    people = (np.nonzero(clips.actions > 0)[1].tolist() for clips in (examples, held_out))
    return [TrainJob("detector", task, schedule, changes, count_examples(examples.labels, *people))]


def check_detector(recipe: Recipe, parts: Sequence[Dataset]) -> InitialDetector:
    """The network to start from, if the recipe can learn the data's labels."""
    detector, settings, labels = recipe.detector, recipe.train.detector, parts[0].labels
    assert detector
    initial = initial_detector(detector, recipe.train)
    if not isinstance(initial.network, Yowo):
        if settings.exclusive or settings.fit_anchors:
            raise ActedgeError(
                "train.detector.exclusive and fit_anchors are for the original YOWO, not YOWOv2."
            )
    elif settings.fit_anchors is False and len(detector.anchors or []) != ANCHORS:
        raise ActedgeError(
            f"train.detector.fit_anchors is false, so detector.anchors needs {ANCHORS} pairs."
        )
    for label in settings.exclusive or []:
        if label not in labels:
            raise ActedgeError(
                f"train.detector.exclusive names `{label}`, which is not a label of the data."
                + suggestion(label, labels)
            )
    return initial


def _anchors(
    detector: DetectorRecipe,
    settings: DetectorTraining,
    initial: InitialDetector,
    examples: DetectorExamples,
) -> list[tuple[float, float]]:
    sizes = examples.box_sizes() / np.float32(YowoHead.stride)
    if detector.anchors and len(detector.anchors) == ANCHORS and not settings.fit_anchors:
        suit = mean_best_iou(np.array(detector.anchors, np.float32), sizes) >= _GOOD_ANCHORS_IOU
        if settings.fit_anchors is False or (initial.labels and suit):
            return detector.anchors
    anchors = fit_anchors(sizes, ANCHORS)
    logger.info("detector: new anchors fit the boxes at IoU %.2f.", mean_best_iou(anchors, sizes))
    return [(float(f"{width:.4g}"), float(f"{height:.4g}")) for width, height in anchors]


def _exclusive(
    detector: DetectorRecipe,
    settings: DetectorTraining,
    initial: InitialDetector,
    examples: DetectorExamples,
) -> list[str]:
    """The labels that share a softmax, which gives everyone exactly one of them."""
    if settings.exclusive is not None:
        return [label for label in examples.labels if label in settings.exclusive]
    before = (initial.labels or examples.labels)[: detector.exclusive_labels]
    columns = [index for index, label in enumerate(examples.labels) if label in before]
    has_one = examples.known_actions()[:, columns].sum(axis=1) == 1
    suits = len(columns) > 1 and has_one.mean() >= _NEARLY_ALL
    return [examples.labels[index] for index in columns] if suits else []


def _schedule(initial: InitialDetector, clips: int, batch: int) -> Schedule:
    least_steps, epochs = (100, 5) if initial.is_whole else (2000, 10)
    steps = max(least_steps, math.ceil(epochs * clips / batch))
    share = _FINE_TUNING_RATE if initial.labels else _SCRATCH_RATE
    factors = {
        f"backbone_{name}": (_FINE_TUNING_RATE if is_trained else _SCRATCH_RATE) / share
        for name, is_trained in initial.is_trained.items()
    }
    if initial.labels:
        factors |= dict.fromkeys(("cls_preds", "conv_final"), _CLASS_LAYER_FACTOR)
    rate = float(f"{share * typical_weight(initial.network):.2g}")
    return Schedule(steps, batch, rate, rate_factors=factors)
