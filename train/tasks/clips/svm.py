"""Linear SVMs on a finished network's features, each folded into one layer that gives log-odds."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch import nn
from tqdm import tqdm

from ....common.errors import ActedgeError
from ....evaluate.analyses.clips import draw_pairs, to_pair
from ....export.stages.clips import ClipRecipe
from ....models.c3d import C3d
from ....runtime.analyses.clips.descriptions import mean_features, similarity_vector, unit
from ....runtime.bundle.model import Outputs
from ....runtime.results import Floats, Ints
from ...data.classes import parted, top1_scores
from .dataset import ClipDataset, TickSpan
from .task import run_clips, spread

logger = logging.getLogger(__name__)

# `run` classifies single clips, so while there is room, some join their videos' descriptors.
_MOST_ROWS, _MOST_SINGLE_CLIPS = 8192, 8
_CS = (1.0, 10.0, 100.0)
_USUAL_C = 10.0
_FOLDS = 3
# With more values a row, the dual solver is the faster one even where rows outnumber them.
_WIDE = 256
_SCALES = np.geomspace(0.1, 30, 60)
# The measures are standardised and nearly collinear, which calls for a soft margin.
_SAME_C = 0.01


def add_svm(network: C3d, table: ClipRecipe, dataset: ClipDataset, seed: int) -> dict[str, float]:
    """Give a backbone an SVM and a same-action classifier, in one pass over the footage."""
    training, settings = dataset.training, table.train
    singles = int(np.clip(_MOST_ROWS // len(training) - 1, 0, _MOST_SINGLE_CLIPS))
    paired, features, rows = to_pair(len(training), seed), {}, []
    for place, span in enumerate(tqdm(training, "Describing", disable=None)):
        means, clips = _describe(network, table, dataset, span, singles)
        rows.append(unit(np.stack([means["fc6"], *clips])))
        if place in paired:
            features[place] = means
    owners = [each for each, own in zip(training, rows, strict=True) for _ in own]
    labels, videos = np.array([(each.label, dataset.recordings[each.video]) for each in owners]).T
    svm, figures = fit_classifier(
        np.concatenate(rows), labels, videos, settings.pca, settings.svm_c, dataset.labels
    )

    def scores(means: Outputs) -> Floats:
        return np.asarray(softmax(svm(unit(means["fc6"]))), np.float32)

    if dataset.validation:
        described = (_describe(network, table, dataset, each)[0] for each in dataset.validation)
        found = [scores(means).argmax() for means in described]
        truth = [span.label for span in dataset.validation]
        # The classes' scores are then those of the validation data, and no longer of the folds.
        figures = parted(figures)[0] | top1_scores("top1", found, truth, dataset.labels)
    network.svm = _layer(svm)
    network.config = replace(network.config, classes=len(dataset.labels), has_svm=True)
    scored = [means | {"scores": scores(means)} for means in features.values()]
    _add_same(network, scored, np.array([training[place].label for place in features]), seed)
    return figures


def add_same(network: C3d, table: ClipRecipe, dataset: ClipDataset, seed: int) -> None:
    chosen = [dataset.training[place] for place in sorted(to_pair(len(dataset.training), seed))]
    spans = tqdm(chosen, "Describing", disable=None)
    features = [_describe(network, table, dataset, span)[0] for span in spans]
    _add_same(network, features, np.array([span.label for span in chosen]), seed)


def _add_same(network: C3d, features: Sequence[Outputs], labels: Ints, seed: int) -> None:
    pairs, same = draw_pairs(labels, seed)
    if not len(pairs):
        logger.info("No class has two clips, so `actedge clips same` has nothing to learn from.")
        return
    vectors = np.stack([similarity_vector(features[a], features[b]) for a, b in pairs])
    network.same = _layer(fit_same(vectors, same))
    network.config = replace(network.config, measures=vectors.shape[1])


def _describe(
    network: C3d, table: ClipRecipe, dataset: ClipDataset, span: TickSpan, singles: int = 0
) -> tuple[Outputs, list[Floats]]:
    """A span's mean features, and the fc6 of up to `singles` of its clips."""
    clips = span.clips(table.stride)
    wanted, seen = spread(len(clips), singles), 0
    kept: list[Floats] = []

    def keep(outputs: Outputs) -> Outputs:
        nonlocal seen
        kept.extend(row for place, row in enumerate(outputs["fc6"], seen) if place in wanted)
        seen += len(outputs["fc6"])
        return outputs

    return mean_features(map(keep, run_clips(network, table, dataset.cache, span, clips))), kept


def _layer(linear: Linear) -> nn.Linear:
    layer = nn.Linear(*linear.weight.shape[::-1])
    layer.load_state_dict({name: torch.tensor(array) for name, array in vars(linear).items()})
    return layer


@dataclass(frozen=True)
class Linear:
    weight: NDArray[Any]  # [outputs, inputs]
    bias: NDArray[Any]

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(rows @ self.weight.T + self.bias)

    def scaled(self, factor: float) -> Linear:
        return Linear(self.weight * factor, self.bias * factor)


def fit_classifier(
    descriptors: Floats,
    labels: Ints,
    videos: Ints,
    components: int | None,
    c: float | None,
    names: Sequence[str] = (),
) -> tuple[Linear, dict[str, float]]:
    """One-against-the-rest, and what cross-validation found. A video's rows stay in one fold."""
    if components and components > min(descriptors.shape):
        raise ActedgeError(
            f"clips.train.pca is {components}, but {len(descriptors)} descriptors of "
            f"{descriptors.shape[1]} values have only {min(descriptors.shape)} components."
        )
    folds = _folds(labels, videos)
    if not folds:
        c = c or _USUAL_C
        svm = _fit(descriptors, labels, components, [c])[0]
        return svm.scaled(_scale(svm(descriptors), labels)), {"svm_c": c}
    choices, by_fold = [c] if c else list(_CS), []
    for held in folds:
        svms = _fit(descriptors[~held], labels[~held], components, choices)
        by_fold.append([svm(descriptors[held]) for svm in svms])
    margins, truth = np.concatenate(by_fold, 1), np.concatenate([labels[held] for held in folds])
    top1 = (margins.argmax(2) == truth).mean(1)
    best = int(top1.argmax())
    svm = _fit(descriptors, labels, components, [choices[best]])[0]
    names = names or [str(label) for label in range(labels.max() + 1)]
    scores = top1_scores("cross_validated_top1", margins[best].argmax(1), truth, names)
    figures = {"svm_c": choices[best], **scores}
    return svm.scaled(_scale(margins[best], truth)), figures


def fit_same(vectors: Floats, same: NDArray[np.bool_]) -> Linear:
    """From similarity vectors to the log-odds of the same action."""
    scaler = StandardScaler().fit(vectors.astype(np.float64))
    svm = _svm(scaler.transform(vectors), same, _SAME_C)
    weight = svm.weight / scaler.scale_
    svm = Linear(weight, svm.bias - weight @ scaler.mean_)
    return svm.scaled(_scale(np.pad(svm(vectors), ((0, 0), (1, 0))), same.astype(int)))


def _folds(labels: Ints, videos: Ints) -> list[NDArray[np.bool_]]:
    """The rows to hold out in turn, such that the rest has every class."""
    _, first_rows, owners = np.unique(videos, return_index=True, return_inverse=True)
    places = np.argsort(np.argsort(labels[first_rows], kind="stable"))
    # A class's only video is always trained on, so that it does not cost the others a fold.
    is_alone = np.array([len(set(owners[labels == n])) == 1 for n in range(labels.max() + 1)])
    is_spare = ~np.isin(owners, owners[is_alone[labels]])
    folds = [is_spare & (places[owners] % _FOLDS == fold) for fold in range(_FOLDS)]
    return [held for held in folds if held.any() and set(labels[~held]) == set(labels)]


def _fit(rows: Floats, labels: Ints, components: int | None, cs: list[float]) -> list[Linear]:
    # Descriptors share a large mean, which liblinear's penalised intercept could not take up.
    mean, basis = rows.mean(0), None
    if components:
        basis = PCA(min(components, len(rows)), random_state=0).fit(rows).components_
    inputs = rows - mean if basis is None else (rows - mean) @ basis.T
    svms = []
    for svm in (_svm(inputs, labels, c) for c in cs):
        weight = svm.weight if basis is None else svm.weight @ basis
        bias = svm.bias - weight @ mean
        # For two classes, scikit-learn gives only the second one's margin.
        signs = np.array([-1, 1] if len(weight) == 1 else [1])
        svms.append(Linear(signs[:, None] * weight, signs * bias))
    return svms


def _svm(rows: NDArray[Any], labels: NDArray[Any], c: float) -> Linear:
    with warnings.catch_warnings():
        # The last digits of a margin do not change a class.
        warnings.simplefilter("ignore", ConvergenceWarning)
        dual = True if rows.shape[1] > _WIDE else "auto"
        svm = LinearSVC(C=c, dual=dual, class_weight="balanced", random_state=0).fit(rows, labels)
    return Linear(svm.coef_, svm.intercept_)


def _scale(margins: NDArray[Any], labels: Ints) -> float:
    """The factor with which a softmax fits best. As in Platt's method, no target is quite 1."""
    rows, classes = margins.shape
    targets = (np.eye(classes)[labels] * rows + 1) / (rows + classes)
    return float(max(_SCALES, key=lambda s: (targets * log_softmax(s * margins, axis=1)).sum()))
