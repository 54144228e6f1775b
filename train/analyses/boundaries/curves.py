"""How like a boundary each tick of a stored video is, as the runtime will compute it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ....evaluate.analyses.boundaries import Curve, best_level
from ....evaluate.datasets.boundaries import RatedVideo
from ....export.recipe.schema import IMAGENET
from ....export.stages.boundaries import BoundaryRecipe
from ....export.stages.heads import Normalise
from ....models.boundaries import Encoder
from ....runtime.results import Ints
from ...task import Scores
from ..tick_store import TickStore

_TICKS_AT_ONCE = 64
_MOST_LOG_ODDS = 30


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
    store: TickStore
    table: BoundaryRecipe

    @torch.no_grad()
    def of(self, video: int) -> Curve:
        """In log odds."""
        times_s, device = self.store.times_s[video], self.encoder.conv1.weight.device
        normalise, count = Normalise(IMAGENET).to(device), len(times_s)
        starts = range(0, count, _TICKS_AT_ONCE)

        def encoded(start: int) -> Tensor:
            ticks = np.arange(start - 1, min(start + _TICKS_AT_ONCE, count)).clip(0)
            frames = torch.from_numpy(self.store.frames(video, ticks)).to(device)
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
