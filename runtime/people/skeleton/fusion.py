"""One list of labels and scores from the detector's and the skeleton network's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...bundle.manifest import SkeletonStage
from ...results import Floats


class ScoreFusion:
    """The detector's labels come first, then the allowed skeleton labels that map to none of them.

    A skeleton label maps to the name that `label_map` gives it, or else to its own.
    """

    def __init__(self, detector_labels: Sequence[str], stage: SkeletonStage) -> None:
        allowed = set(stage.labels if stage.allow is None else stage.allow)
        targets = {
            index: stage.label_map.get(label, label)
            for index, label in enumerate(stage.labels)
            if label in allowed
        }
        self.labels = tuple(dict.fromkeys([*detector_labels, *targets.values()]))
        self._detector_count = len(detector_labels)
        self._weight = stage.weight
        self._min_score = stage.min_score
        self._to_fused = np.zeros((len(stage.labels), len(self.labels)), np.float32)
        self._to_fused[list(targets), [self.labels.index(name) for name in targets.values()]] = 1
        self._to_shared = self._to_fused[:, : self._detector_count] > 0

    def fuse(self, detector_scores: Floats | None, skeleton_scores: Floats) -> Floats:
        """Fuse [N, labels] scores. A skeleton score is NaN where there is no opinion.

        The skeleton has a say only for people to whom it gives one label with `min_score`.
        Without it, a label keeps the detector's score, or has none.
        """
        scores = np.minimum(np.fmax(skeleton_scores, 0).dot(self._to_fused), 1)
        sure = np.maximum.reduce(scores, 1, keepdims=True, initial=0) >= self._min_score
        fused: Floats = scores * sure
        if detector_scores is not None:
            shared = fused[:, : self._detector_count]
            has_a_say = sure & (skeleton_scores >= 0).dot(self._to_shared)
            shared[...] = detector_scores + self._weight * has_a_say * (shared - detector_scores)
        return fused
