"""Linear SVMs from scikit-learn, each folded into one layer whose outputs are log-odds."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from ....common.errors import ActedgeError
from ....runtime.results import Floats, Ints
from ...classes import top1_scores

_CS = (1.0, 10.0, 100.0)
_USUAL_C = 10.0
_FOLDS = 3
# With more values a row, the dual solver is the faster one even where rows outnumber them.
_WIDE = 256
_SCALES = np.geomspace(0.1, 30, 60)
# The measures are standardised and nearly collinear, which calls for a soft margin.
_SAME_C = 0.01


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
