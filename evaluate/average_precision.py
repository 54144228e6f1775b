"""Average precision, as every box and tube metric here uses it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..common.errors import ActedgeError


@dataclass(frozen=True)
class MeanAP:
    """Average precision, from 0 to 1, of each label that has truth."""

    by_label: Mapping[str, float]

    def __post_init__(self) -> None:
        if not self.by_label:
            raise ActedgeError("There is nothing to score: the annotations hold no action.")

    @property
    def mean(self) -> float:
        return sum(self.by_label.values()) / len(self.by_label)


def average_precision(hits: NDArray[np.bool_], truth_count: int) -> float:
    """All-point Pascal VOC AP of detections listed by falling score."""
    ranks = np.flatnonzero(hits) + 1
    precision = np.arange(1, len(ranks) + 1) / ranks
    return float(np.maximum.accumulate(precision[::-1]).sum() / truth_count)
