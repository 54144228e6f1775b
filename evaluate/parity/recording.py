"""Each network's inputs, recorded while the FP32 chain runs on footage."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...engines import Pending, Resident
from ...runtime.bundle.manifest import Manifest, Role
from ...runtime.bundle.model import Inputs, Model, samples_of
from ...runtime.people.chain import Chain
from ...runtime.preprocess.image_ops import HostImageOps
from ...runtime.results import FrameResult
from ...runtime.streams.reader import AnySource
from ...runtime.streams.scheduler import run_sources

Samples: TypeAlias = dict[Role, NDArray[Any]]


def run_chain(
    manifest: Manifest, models: Mapping[Role, Model], source: AnySource
) -> Iterator[FrameResult]:
    return run_sources(Chain(manifest, models, HostImageOps(manifest)), [source], at_once=1)


class Reservoir:
    """An even, repeatable sample of a stream, of bounded size."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._random = np.random.default_rng(0)
        self._seen = 0
        self.items: list[Any] = []

    def offer(self, item: Any) -> None:
        self._seen += 1
        if len(self.items) < self._size:
            self.items.append(item)
        elif (slot := self._random.integers(self._seen)) < self._size:
            self.items[slot] = item


class RecordingModel(Model):
    """Runs like `model`, and keeps some of its inputs. It takes one source at a time."""

    def __init__(self, model: Model, size: int) -> None:
        super().__init__(**vars(model))
        self._reservoir = Reservoir(size)
        self._clip: deque[NDArray[Any]] = deque(maxlen=model.clip_frames)

    @property
    def kept(self) -> list[Any]:
        """A clip is a tuple of frames, which it shares with its neighbours."""
        return self._reservoir.items

    def samples(self) -> NDArray[Any]:
        return np.array(self.kept)

    def advance(self, state: Inputs | None, frame: Resident, ticks: int = 1) -> Inputs:
        if self.history:
            self._clip.extend([np.asarray(frame)[0]] * (ticks if state else self.clip_frames))
            self._reservoir.offer(tuple(self._clip))
        return super().advance(state, frame, ticks)

    def submit(self, parts: Iterable[Inputs], fetch: Collection[str] | None = None) -> Pending:
        given: Sequence[Inputs] = list(parts)
        if not self.history:
            for part in given:
                for row in samples_of({n: np.asarray(part[n]) for n in self.network.inputs}):
                    self._reservoir.offer(row.copy())
        return super().submit(given, fetch)
