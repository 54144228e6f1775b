"""The boundary classifier, trained on stretches so that a frame serves every window around it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ....evaluate.datasets.boundaries import RatedVideo
from ....export.recipe.schema import IMAGENET
from ....export.stages.boundaries import BoundaryRecipe
from ....export.stages.heads import Normalise
from ....models.boundaries import BoundaryNet
from ...processes import divisor
from ...task import Batch, Example, Scores
from ..tick_store import TickStore
from .curves import Curves, window_ticks
from .views import MILD

# PC's. At low rates it grows, so that every boundary has a tick.
_POSITIVE_WITHIN_S = 0.15
_IGNORED = -1


class Stretches:
    def __init__(
        self,
        store: TickStore,
        truth: Mapping[int, RatedVideo],
        table: BoundaryRecipe,
        has_motion: bool,
    ) -> None:
        self._store, self._truth, self._has_motion = store, truth, has_motion
        self._side, self._within_s = table.window.side, max(_POSITIVE_WITHIN_S, 0.5 / table.rate_hz)
        self._length = 6 * self._side + 2
        self._parts = [
            (video, first)
            for video in truth
            for first in range(0, len(store.times_s[video]), self._length)
        ]

    def __len__(self) -> int:
        return len(self._parts)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        video, first = self._parts[index]
        times_s, marked, length = self._store.times_s[video], self._truth[video], self._length
        count = len(times_s)
        middle = int(rng.integers(first, min(first + length, count)))
        start = max(min(middle - length // 2, count - length), 0)
        moments = start + np.arange(length)
        ticks = moments.clip(max=count - 1)
        windows = window_ticks(moments, self._side, count, self._has_motion) - start
        whole = (windows.min((1, 2)) >= self._has_motion) & (windows.max((1, 2)) < length)
        offsets_s = times_s[ticks, None] - np.array(marked.raters[marked.best_rater])
        is_boundary = (np.abs(offsets_s) <= self._within_s + 1e-6).any(1)
        return {
            "frames": MILD(self._store.frames(video, ticks), rng),
            "windows": windows.clip(0, length - 1),
            "labels": np.where(whole & (moments < count), is_boundary, _IGNORED),
        }


class Classifying:
    def __init__(
        self,
        network: BoundaryNet,
        store: TickStore,
        table: BoundaryRecipe,
        training: Mapping[int, RatedVideo],
        validation: Mapping[int, RatedVideo],
    ) -> None:
        self.network, self._validation = network, validation
        self.examples = Stretches(store, training, table, bool(network.backbone.motion))
        self._curves = Curves(network.backbone, network.fc, store, table)
        self._normalise = Normalise(IMAGENET)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        frames, labels = batch["frames"], batch["labels"].flatten()
        clips = self._normalise.to(frames.device)(frames.flatten(0, 1))
        features = self.network.backbone.encode_clips(clips.unflatten(0, frames.shape[:2]))
        rows = torch.arange(len(frames), device=frames.device).view(-1, 1, 1, 1)
        logits = self.network.fc(features[rows, batch["windows"]].mean(3)).flatten(0, 1)
        losses = functional.cross_entropy(
            logits.float(), labels, ignore_index=_IGNORED, reduction="none"
        )
        # Each class weighs half, as in PC's balanced batches.
        return {
            name: (losses * (labels == label)).sum() / (2 * divisor((labels == label).sum()))
            for label, name in enumerate(("within", "boundary"))
        }

    def validate(self) -> Scores:
        return self._curves.best(self._validation) if self._validation else {}
