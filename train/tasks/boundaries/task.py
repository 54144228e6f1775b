"""The boundary classifier's examples and loss, and its scores as the runtime will compute them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ....evaluate.analyses.boundaries import Curve, best_level
from ....evaluate.datasets.boundaries import RatedVideo
from ....export.recipe.schema import IMAGENET
from ....export.stages.boundaries import BoundaryRecipe
from ....export.stages.heads import Normalise
from ....models.boundaries import BoundaryNet, Encoder
from ....runtime.results import Ints
from ...frame_cache import TickCache
from ...processes import divisor
from ...task import Batch, Example, Scores
from ..augmentation import MILD

# PC's. At low rates it grows, so that every boundary has a tick.
_POSITIVE_WITHIN_S = 0.15
_IGNORED = -1
_TICKS_AT_ONCE = 64
_MOST_LOG_ODDS = 30


class BoundaryExamples:
    def __init__(
        self,
        cache: TickCache,
        truth: Mapping[int, RatedVideo],
        table: BoundaryRecipe,
        has_motion: bool,
    ) -> None:
        self._cache, self._truth, self._has_motion = cache, truth, has_motion
        self._side, self._within_s = table.window.side, max(_POSITIVE_WITHIN_S, 0.5 / table.rate_hz)
        self._length = 6 * self._side + 2
        self._parts = [
            (video, first)
            for video in truth
            for first in range(0, len(cache.times_s[video]), self._length)
        ]

    def __len__(self) -> int:
        return len(self._parts)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        video, first = self._parts[index]
        times_s, marked, length = self._cache.times_s[video], self._truth[video], self._length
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
            "frames": MILD(self._cache.frames(video, ticks), rng),
            "windows": windows.clip(0, length - 1),
            "labels": np.where(whole & (moments < count), is_boundary, _IGNORED),
        }


class BoundaryTask:
    def __init__(
        self,
        network: BoundaryNet,
        cache: TickCache,
        table: BoundaryRecipe,
        training: Mapping[int, RatedVideo],
        validation: Mapping[int, RatedVideo],
    ) -> None:
        self.network, self._validation = network, validation
        self.examples = BoundaryExamples(cache, training, table, bool(network.backbone.motion))
        self._curves = Curves(network.backbone, network.fc, cache, table)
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


def window_ticks(moments: Ints, side: int, ticks: int, has_motion: bool) -> Ints:
    """[moments, 2, side]: before and after. The first tick has no motion of its own."""
    offsets = np.array([range(-side, 0), range(1, side + 1)])
    windows: Ints = moments[:, None, None] + offsets
    return windows.clip(min(has_motion, ticks - 1), ticks - 1)


@dataclass(frozen=True)
class Curves:
    """The networks must be in eval mode."""

    encoder: Encoder
    judge: nn.Module
    cache: TickCache
    table: BoundaryRecipe

    @torch.no_grad()
    def of(self, video: int) -> Curve:
        """In log odds."""
        times_s, device = self.cache.times_s[video], self.encoder.conv1.weight.device
        normalise, count = Normalise(IMAGENET).to(device), len(times_s)
        starts = range(0, count, _TICKS_AT_ONCE)

        def encoded(start: int) -> Tensor:
            ticks = np.arange(start - 1, min(start + _TICKS_AT_ONCE, count)).clip(0)
            frames = torch.from_numpy(self.cache.frames(video, ticks)).to(device)
            return self.encoder.encode_clips(normalise(frames)[None])[0, 1:]

        features = torch.cat([encoded(start) for start in starts])
        side, has_motion = self.table.window.side, bool(self.encoder.motion)
        windows = torch.from_numpy(window_ticks(np.arange(count), side, count, has_motion))
        logits = torch.cat(
            [self.judge(features[part].mean(2)) for part in windows.split(_TICKS_AT_ONCE)]
        )
        return Curve(times_s, (logits[:, 1] - logits[:, 0]).cpu().numpy())

    def best(self, truth: Mapping[int, RatedVideo]) -> Scores:
        """The best F1 at a distance of 0.05, and the threshold that gives it."""
        marks = {str(video): marked for video, marked in truth.items()}
        curves = {str(video): self.of(video) for video in truth}
        f1, level = best_level(marks, curves, self.table.window, self.table.rate_hz)
        return {"f1": f1, "threshold": _threshold(level)}

    def at_rate(self, videos: Iterable[int], event_s: float) -> Scores:
        """The highest threshold that gives a boundary in every `event_s`, or the nearest to it."""
        curves, rate_hz = [self.of(video) for video in videos], self.table.rate_hz
        values = np.concatenate([curve.values for curve in curves])
        wanted = len(values) / rate_hz / event_s

        def miss(level: float) -> float:
            found = (curve.boundaries_s(level, self.table.window, rate_hz) for curve in curves)
            return abs(sum(map(len, found)) - wanted)

        levels = np.quantile(values, 1 - np.geomspace(1 / len(values), 0.9, 60))
        return {"threshold": _threshold(min(levels.tolist(), key=miss))}


def _threshold(log_odds: float) -> float:
    return float(1 / (1 + np.exp(-np.clip(log_odds, -_MOST_LOG_ODDS, _MOST_LOG_ODDS))))
