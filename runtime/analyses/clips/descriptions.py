"""From the network's outputs for a video's clips to its descriptor, class and similarities.

The measures are those of Kliper-Gross, Hassner and Wolf (TPAMI 2012, table 3).
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...bundle.model import Outputs
from ...results import Floats

# In the order of the similarity vector. A backbone has no scores.
FEATURES = ("scores", "fc7", "fc6", "pool5")

MEASURES = 12
_TINY = 1e-12

_Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Description:
    """A video, or a piece of one."""

    source: str
    start_s: float
    end_s: float
    # The mean over its clips of each of `FEATURES`.
    features: dict[str, Floats]
    labels: Sequence[str]
    # Of the network that made it.
    fingerprint: str

    @property
    def descriptor(self) -> Floats:
        return unit(self.features["fc6"])

    def best(self, count: int = 1) -> list[tuple[str, float]]:
        """The likeliest labels with their probabilities. A backbone has none."""
        scores = self.features.get("scores", np.empty(0))
        order = np.argsort(-scores, kind="stable")[:count]
        return [(self.labels[index], float(scores[index])) for index in order]


def unit(vectors: NDArray[Any]) -> Floats:
    """Scaled to a length of 1 along the last axis. Zeros stay zeros."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)


def mean_features(
    batches: Iterable[Outputs], svm_bias: Sequence[float] | None = None
) -> dict[str, Floats]:
    """An SVM's scores are those of the video's descriptor, and not the mean of its clips'."""
    sums: Outputs = {}
    clips = 0
    for outputs in batches:
        rows = {name: outputs[name] for name in FEATURES if name in outputs}
        if svm_bias is not None:
            # Without its bias and its division by the length, the SVM is linear in fc6.
            lengths = np.linalg.norm(outputs["fc6"], axis=1, keepdims=True)
            rows["scores"] = (outputs["logits"] - svm_bias) * lengths
        sums = {name: sums.get(name, 0) + each.sum(0, np.float64) for name, each in rows.items()}
        clips += len(outputs["fc6"])
    means = {name: total / clips for name, total in sums.items()}
    if svm_bias is not None:
        logits = means["scores"] / max(float(np.linalg.norm(means["fc6"])), 1e-12) + svm_bias
        means["scores"] = np.exp(logits - np.logaddexp.reduce(logits))
    return {name: mean.astype(np.float32) for name, mean in means.items()}


def similarity_vector(first: Mapping[str, Floats], second: Mapping[str, Floats]) -> Floats:
    """48 values from two `Description.features`, or 36 from a backbone's. It is symmetric."""
    pairs = ((unit(first[name]), unit(second[name])) for name in FEATURES if name in first)
    rows = [_measures(a.astype(np.float64), b.astype(np.float64)) for a, b in pairs]
    return np.array(rows, np.float32).ravel()


def _measures(a: _Doubles, b: _Doubles) -> list[float]:
    product = float(a @ b)
    both = np.maximum(a + b, _TINY)
    # The last four compare distributions.
    p, q = (each / max(each.sum(), _TINY) for each in (a, b))
    return [
        product,
        np.sqrt(product),
        np.sqrt(np.sqrt(a * b).sum()),
        np.sqrt((a * b / both).sum()),
        product / max(float(np.sqrt((a @ a) * (b @ b))), _TINY),
        np.sqrt(((a - b) ** 2 / both).sum()),
        np.abs(a - b).sum(),
        np.sqrt(((np.sqrt(a) - np.sqrt(b)) ** 2).sum()),
        np.sqrt(((p - q) ** 2).sum()),
        (p - q) @ np.log((p + _TINY) / (q + _TINY)) / 2,
        np.sqrt(np.maximum(p, q) / np.maximum(p + q, _TINY)).sum(),
        np.minimum(p, q).sum(),
    ]
