"""Self-supervised pre-training: VCLR's four losses (Kuang et al., 2021), on clips."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from accelerate.utils import gather
from torch import Tensor, nn
from torch.nn import functional

from ....export.recipe.schema import IMAGENET
from ....export.stages.heads import Normalise
from ....models.boundaries import EMBEDDING, SEGMENTS, Vclr
from ...frame_cache import TickCache
from ...task import Batch, Example, Scores
from ..augmentation import STRONG

TEMPERATURE = 0.1
CLIP_FRAMES = 4

_LONGEST_QUEUE = 131_072
_SLOWEST_KEY = 0.001
# Longer videos are cut into pieces like Kinetics' clips, each a video to the losses.
_PIECE_S = 10
# Neither the order in time nor its reverse.
_SHUFFLES = ((0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1))


def nce(query: Tensor, positives: Tensor, against: Tensor) -> Tensor:
    """The mean InfoNCE loss of `query` [B, D] with each of `positives` [B, P, D].

    `against` [B, N] is each query's similarity to its negatives.
    """
    towards = (query[:, None] * positives).sum(2) / TEMPERATURE
    rivals = (against / TEMPERATURE).logsumexp(1, keepdim=True)
    return functional.softplus(rivals - towards).mean()


def intra_frame_loss(query: Tensor, keys: Tensor) -> Tensor:
    """The first of `keys` is the query's own frame. Each other frame is a negative in turn."""
    others = (query[:, None] * keys[:, 1:]).sum(2)
    return torch.stack([nce(query, keys[:, :1], one) for one in others.split(1, 1)]).mean()


class Queue(nn.Module):
    """The latest keys, as negatives. Those of a query's own video do not count."""

    keys: Tensor
    videos: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        self.register_buffer("keys", functional.normalize(torch.randn(length, EMBEDDING)))
        self.register_buffer("videos", torch.full((length,), -1))

    def loss(self, query: Tensor, positives: Tensor, videos: Tensor) -> Tensor:
        """The positives of all processes are queued first, so they are each other's negatives.

        Against older keys alone, a short run learns only which keys are the newest.
        """
        owners = videos.repeat_interleave(positives.shape[1])
        for held, new in ((self.keys, positives.flatten(0, 1)), (self.videos, owners)):
            held.copy_(torch.cat([gather(new), held])[: len(held)])
        against = (query @ self.keys.T).float()
        # Not -inf, whose gradient is NaN where a video has no negative left.
        return nce(query, positives, against.masked_fill(videos[:, None] == self.videos, -100))


class Tuples:
    def __init__(self, cache: TickCache, videos: Sequence[int], rate_hz: float) -> None:
        self._cache = cache
        self._pieces: list[tuple[int, int, int]] = []
        for video in videos:
            ticks = len(cache.times_s[video])
            edges = np.linspace(0, ticks, max(round(ticks / rate_hz / _PIECE_S), 1) + 1).astype(int)
            self._pieces += [(video, start, stop) for start, stop in pairwise(edges.tolist())]

    def __len__(self) -> int:
        return len(self._pieces)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        video, start, stop = self._pieces[index]
        edges = np.linspace(start, stop, SEGMENTS + 1).astype(int)

        def ticks(length: int) -> list[list[int]]:
            """Consecutive ones from each segment."""
            firsts = rng.integers(edges[:-1], np.maximum(edges[1:] - length, edges[:-1]) + 1)
            return np.minimum(firsts[:, None] + np.arange(length), stop - 1).tolist()  # type: ignore[no-any-return]

        def views(clips: Sequence[Sequence[int]]) -> np.ndarray:
            return np.stack([STRONG(self._cache.frames(video, clip), rng) for clip in clips])

        stills = ticks(1)[:: rng.choice((1, -1))]
        example = {
            "video": np.array(index),
            "query": views(stills[:1])[0, 0],
            "keys": views(stills)[:, 0],
        }
        shuffled = rng.integers(2, size=2)
        for name, shuffle in zip(("anchor", "positive"), shuffled, strict=True):
            clips = ticks(CLIP_FRAMES)
            order = rng.choice(_SHUFFLES) if shuffle else range(SEGMENTS)
            example[name] = views([clips[segment] for segment in order])
        return example | {"order": np.array(shuffled[0] + 2 * shuffled[1])}


class Contrast(nn.Module):
    """MoCo's arrangement. The key network is frozen, so it normalises with running statistics.

    Those cannot give the positive away, as a batch's would unless it were shuffled across GPUs.
    """

    def __init__(self, query: Vclr, queue_length: int) -> None:
        super().__init__()
        self.query, self.key = query, copy.deepcopy(query).requires_grad_(False)
        self.normalise = Normalise(IMAGENET)
        self.frames, self.segments = Queue(queue_length), Queue(queue_length)

    @torch.no_grad()
    def move_key(self, share: float) -> None:
        pairs = zip(self.key.state_dict().values(), self.query.state_dict().values(), strict=True)
        for key, query in pairs:
            if key.is_floating_point():
                key.lerp_(query, share)


class Pretraining:
    def __init__(self, network: Vclr, examples: Tuples, steps: int, batch: int) -> None:
        self.examples = examples
        # MoCo's 0.001 would leave the key network of a short run almost as it began.
        self._key_share = min(max(10 / steps, _SLOWEST_KEY), 1)
        # Keys must not outlive the network that made them, nor stay for many epochs.
        length = min(round(batch / self._key_share), SEGMENTS * len(examples), _LONGEST_QUEUE)
        self.network = Contrast(network, max(length, SEGMENTS * batch))

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        network, videos = self.network, batch["video"]

        def pixels(name: str) -> Tensor:
            frames = batch[name]
            return network.normalise(frames.flatten(0, -4)).unflatten(0, frames.shape[:-3])  # type: ignore[no-any-return]

        network.move_key(self._key_share)
        with torch.no_grad():
            keys = network.key.frame_embeddings(pixels("keys").flatten(0, 1))
            inter_keys, intra_keys = (each.unflatten(0, (-1, SEGMENTS)) for each in keys)
            segment_key, order_key = network.key.tuple_embeddings(pixels("positive"))
        inter, intra = network.query.frame_embeddings(pixels("query"))
        segment, order = network.query.tuple_embeddings(pixels("anchor"))
        order_logits = network.query.fc_order_classifier(torch.cat([order, order_key], 1))
        return {
            "intra": intra_frame_loss(intra, intra_keys),
            "inter": network.frames.loss(inter, inter_keys, videos),
            "segment": network.segments.loss(segment, segment_key[:, None], videos),
            "order": functional.cross_entropy(order_logits.float(), batch["order"]),
        }

    def validate(self) -> Scores:
        return {}
