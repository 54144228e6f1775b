"""The two classifiers that learn from a finished network's features."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax
from torch import nn
from tqdm import tqdm

from ....evaluate.analyses.clips import draw_pairs, to_pair
from ....export.stages.clips import ClipRecipe
from ....models.c3d import C3d
from ....runtime.analyses.clips.descriptions import mean_features, similarity_vector, unit
from ....runtime.bundle.model import Outputs
from ....runtime.results import Floats, Ints
from ...classes import parted, top1_scores
from .linear import Linear, fit_classifier, fit_same
from .stretches import Footage, Stretch
from .task import run_clips, spread

logger = logging.getLogger(__name__)

# `run` classifies single clips, so while there is room, some join their videos' descriptors.
_MOST_ROWS, _MOST_SINGLE_CLIPS = 8192, 8


def add_svm(network: C3d, table: ClipRecipe, footage: Footage, seed: int) -> dict[str, float]:
    """Give a backbone an SVM and a same-action classifier, in one pass over the footage."""
    training, settings = footage.training, table.train
    singles = int(np.clip(_MOST_ROWS // len(training) - 1, 0, _MOST_SINGLE_CLIPS))
    paired, features, rows = to_pair(len(training), seed), {}, []
    for place, stretch in enumerate(tqdm(training, "Describing", disable=None)):
        means, clips = _describe(network, table, footage, stretch, singles)
        rows.append(unit(np.stack([means["fc6"], *clips])))
        if place in paired:
            features[place] = means
    owners = [each for each, own in zip(training, rows, strict=True) for _ in own]
    labels, videos = np.array([(each.label, footage.recordings[each.video]) for each in owners]).T
    svm, figures = fit_classifier(
        np.concatenate(rows), labels, videos, settings.pca, settings.svm_c, footage.labels
    )

    def scores(means: Outputs) -> Floats:
        return np.asarray(softmax(svm(unit(means["fc6"]))), np.float32)

    if footage.validation:
        described = (_describe(network, table, footage, each)[0] for each in footage.validation)
        found = [scores(means).argmax() for means in described]
        truth = [stretch.label for stretch in footage.validation]
        # The classes' scores are then those of the validation data, and no longer of the folds.
        figures = parted(figures)[0] | top1_scores("top1", found, truth, footage.labels)
    network.svm = _layer(svm)
    network.config = replace(network.config, classes=len(footage.labels), has_svm=True)
    scored = [means | {"scores": scores(means)} for means in features.values()]
    _add_same(network, scored, np.array([training[place].label for place in features]), seed)
    return figures


def add_same(network: C3d, table: ClipRecipe, footage: Footage, seed: int) -> None:
    chosen = [footage.training[place] for place in sorted(to_pair(len(footage.training), seed))]
    stretches = tqdm(chosen, "Describing", disable=None)
    features = [_describe(network, table, footage, stretch)[0] for stretch in stretches]
    _add_same(network, features, np.array([stretch.label for stretch in chosen]), seed)


def _add_same(network: C3d, features: Sequence[Outputs], labels: Ints, seed: int) -> None:
    pairs, same = draw_pairs(labels, seed)
    if not len(pairs):
        logger.info("No class has two clips, so `actedge clips same` has nothing to learn from.")
        return
    vectors = np.stack([similarity_vector(features[a], features[b]) for a, b in pairs])
    network.same = _layer(fit_same(vectors, same))
    network.config = replace(network.config, measures=vectors.shape[1])


def _describe(
    network: C3d, table: ClipRecipe, footage: Footage, stretch: Stretch, singles: int = 0
) -> tuple[Outputs, list[Floats]]:
    """A stretch's mean features, and the fc6 of up to `singles` of its clips."""
    clips = stretch.clips(table.stride)
    wanted, seen = spread(len(clips), singles), 0
    kept: list[Floats] = []

    def keep(outputs: Outputs) -> Outputs:
        nonlocal seen
        kept.extend(row for place, row in enumerate(outputs["fc6"], seen) if place in wanted)
        seen += len(outputs["fc6"])
        return outputs

    return mean_features(map(keep, run_clips(network, table, footage.store, stretch, clips))), kept


def _layer(linear: Linear) -> nn.Linear:
    layer = nn.Linear(*linear.weight.shape[::-1])
    layer.load_state_dict({name: torch.tensor(array) for name, array in vars(linear).items()})
    return layer
