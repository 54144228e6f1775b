"""From labelled videos to a checkpoint with your classes."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import nn

from ....common.errors import ActedgeError
from ....export.recipe.schema import Normalisation, StageTraining
from ....export.recipe.weights import read_labels
from ....export.stages.clips import ClipRecipe, completed, load_c3d, sampling
from ....models.c3d import C3d, C3dConfig, cells_of
from ....runtime.analyses.clips.analyser import FRAMES, NAME
from ...context import Changes, TrainContext
from ...data.classes import parted, shared_classes
from ...processes import start_accelerator
from ...task import Schedule
from .dataset import ClipDataset, read_clip_dataset
from .svm import add_same, add_svm
from .task import ClipTask, initialise

logger = logging.getLogger(__name__)

_CENTRED = Normalisation(mean=(128, 128, 128), std=(64, 64, 64))
_BATCH = 16


def train_clips(
    context: TrainContext, table: ClipRecipe, data: list[Path], validation: list[Path]
) -> Changes:
    from_scratch, seed = context.settings.from_scratch, context.settings.seed
    by_svm = _is_by_svm(table, from_scratch)
    network, table = _untrained(table) if from_scratch else load_c3d(table)
    known = []
    if network.fc8 and not by_svm:
        known = read_labels(table.labels, len(network.fc8.bias), NAME)
    if (table.train.pca or 0) > network.config.hidden:
        raise ActedgeError(
            f"clips.train.pca is {table.train.pca}, but a descriptor has only "
            f"{network.config.hidden} values."
        )
    # The SVM validates itself in folds, so few labelled clips all go to use.
    share = 0 if by_svm else context.settings.validation_share
    dataset = read_clip_dataset(context, data, validation, sampling(table), share)

    published, accelerator = network.fc8, start_accelerator(context.settings.mixed_precision)
    network.fc8 = network.svm = network.same = None
    network.config = replace(network.config, classes=0, has_svm=False, measures=0)
    if not by_svm:
        network.fc8 = _new_fc8(network, published, known, dataset.labels)
        network.config = replace(network.config, classes=len(dataset.labels))
        task = ClipTask(network, table, dataset)
        context.fit(NAME, task, _schedule(dataset, from_scratch), table.train)
    if accelerator.is_main_process:
        network.to(accelerator.device).eval()
        if by_svm:
            figures, by_class = parted(add_svm(network, table, dataset, seed))
            context.record_scores("svm", by_class)
            context.figures["svm"] = figures
            logger.info("SVM: %s", ", ".join(f"{k} {v:.3g}" for k, v in figures.items()))
        else:
            add_same(network, table, dataset, seed)
    return {
        "weights": context.save(NAME, network.cpu()),
        "labels": dataset.labels,
        # The new file's layout no longer says where these came from.
        "input": msgspec.to_builtins(table.input),
        "scale_to": table.scale_to,
        "train": None,
    }


def _is_by_svm(table: ClipRecipe, from_scratch: bool) -> bool:
    settings = table.train
    by_svm = settings.method == "svm" or not (settings.method or from_scratch)
    if by_svm and from_scratch:
        raise ActedgeError(
            "An SVM needs a trained network's descriptors. Leave out --from-scratch."
        )
    if not (from_scratch or table.weights):
        raise ActedgeError(
            "The clips stage has no weights. Set clips.weights, or pass --from-scratch."
        )
    for key in StageTraining.__struct_fields__ if by_svm else ("pca", "svm_c"):
        if getattr(settings, key) is not None:
            method = "network" if by_svm else "svm"
            raise ActedgeError(f'clips.train.{key} needs clips.train.method = "{method}".')
    return by_svm


def _untrained(table: ClipRecipe) -> tuple[C3d, ClipRecipe]:
    config = C3dConfig(0, table.train.widths, table.train.hidden, cells_of(table.size_hw))
    network = C3d(config, table.pool5)
    initialise(network)
    return network, completed(table, _CENTRED, 128)


@torch.no_grad()
def _new_fc8(network: C3d, old: nn.Linear | None, known: list[str], labels: list[str]) -> nn.Linear:
    layer = nn.Linear(network.config.hidden, len(labels))
    # A published fc7 is large, and random rows would start with a huge loss.
    layer.weight.zero_()
    layer.bias.zero_()
    if old:
        before, after = shared_classes(NAME, known, labels)
        layer.weight[after], layer.bias[after] = old.weight[before], old.bias[before]
    return layer


def _schedule(dataset: ClipDataset, from_scratch: bool) -> Schedule:
    batches = sum(len(span.ticks) for span in dataset.training) / FRAMES / _BATCH
    if from_scratch:
        return Schedule(int(np.clip(16 * batches, 200, 200_000)), _BATCH, 3e-3)
    steps = int(np.clip(3 * batches, 100, 20_000))
    return Schedule(steps, _BATCH, 2e-5, "adamw", rate_factors={"fc8.": 20})
