"""Training every layer of C3D by cross-entropy, on random crops of random clips."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ....export.exportable import StageModule
from ....export.stages.clips import ClipHead, ClipRecipe, normaliser
from ....models.c3d import C3d
from ....runtime.analyses.clips.analyser import FRAMES
from ....runtime.analyses.clips.descriptions import mean_features
from ....runtime.bundle.model import Outputs
from ...data.classes import top1_scores
from ...frame_cache import TickCache
from ...task import Batch, Example, Scores
from ..augmentation import may_mirror
from .dataset import ClipDataset, TickSpan

# As in the paper's test, a video is judged by ten of its clips.
_VALIDATION_CLIPS = 10
_BATCH = 8


@dataclass(frozen=True)
class ClipExamples:
    cache: TickCache
    spans: Sequence[TickSpan]
    size_hw: tuple[int, int]
    mirror: bool

    def __len__(self) -> int:
        return len(self.spans)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        span, (height, width) = self.spans[index], self.size_hw
        first = span.ticks[rng.integers(max(len(span.ticks) - FRAMES, 0) + 1)]
        ticks = np.minimum(first + np.arange(FRAMES), span.ticks[-1])
        frames = self.cache.frames(span.video, ticks)
        top, left = rng.integers(np.subtract(frames.shape[1:3], self.size_hw) + 1)
        clip = frames[:, top : top + height, left : left + width]
        mirrored = self.mirror and rng.random() < 0.5
        return {"clips": clip[:, :, ::-1] if mirrored else clip, "labels": np.array(span.label)}


class ClipTask:
    def __init__(self, network: C3d, table: ClipRecipe, dataset: ClipDataset) -> None:
        self.network, self._table, self._dataset = network, table, dataset
        mirror = may_mirror(dataset.labels, table.train.mirror)
        self.examples = ClipExamples(dataset.cache, dataset.training, table.size_hw, mirror)
        self._normalise = normaliser(table)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        clips = batch["clips"]
        logits = self.network(self._normalise.to(clips.device)(clips))[-1]
        return {"class": functional.cross_entropy(logits.float(), batch["labels"])}

    def validate(self) -> Scores:
        found = []
        for span in self._dataset.validation:
            clips = span.clips(self._table.stride)
            clips = [clips[row] for row in spread(len(clips), _VALIDATION_CLIPS)]
            outputs = run_clips(self.network, self._table, self._dataset.cache, span, clips)
            found.append(int(mean_features(outputs)["scores"].argmax()))
        truth = [span.label for span in self._dataset.validation]
        return top1_scores("top1", found, truth, self._dataset.labels) if found else {}


def spread(count: int, most: int) -> list[int]:
    """At most `most` of `range(count)`, evenly spaced."""
    return sorted({(2 * place + 1) * count // (2 * most) for place in range(most)})


def run_clips(
    network: C3d,
    table: ClipRecipe,
    cache: TickCache,
    span: TickSpan,
    clips: Sequence[Sequence[int]],
) -> Iterator[Outputs]:
    """What the exported network would give, a batch at a time."""
    head, device = ClipHead(network.config.classes), network.fc6.weight.device
    module = StageModule(normaliser(table).to(device), network, head)
    for start in range(0, len(clips), _BATCH):
        batch = np.array(clips[start : start + _BATCH])
        ticks, places = np.unique(batch, return_inverse=True)
        frames = cache.framed(span.video, ticks)[places.reshape(batch.shape)]
        with torch.no_grad():
            outputs = module(torch.from_numpy(frames).to(device))
        yield {name: each.cpu().numpy() for name, each in zip(head.names, outputs, strict=True)}


def initialise(network: C3d) -> None:
    """He's initialisation. With no normalising layer, PyTorch's own lets the signal die out."""
    layers: list[nn.Conv3d | nn.Linear] = [conv for _, conv, _ in network.layers()]
    for layer in (*layers, network.fc6, network.fc7):
        assert layer.bias is not None
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)
