"""One stage's graphs on a backend: clip history, batching, and nothing about what they mean."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...engines import Backend, Engine, Pending, Resident, TensorSpec
from ...engines.feeds import parts_of
from ...engines.protocol import Feed
from .folder import Bundle
from .manifest import Role, Variant

T = TypeVar("T")

# It yields once for each network: True if it has submitted work and will wait for it when it is
# resumed, and False if it had none. So the ticks of a source, resumed in turn, reach every stage
# in their order.
Work: TypeAlias = Generator[bool, None, T]

# Tensors by name. They include the network's inputs, with any number of rows up to `max_batch`.
Inputs: TypeAlias = dict[str, Resident]
Outputs: TypeAlias = dict[str, NDArray[Any]]

INPUT = "input"
NEXT = "_next"  # The history graph reads the state `x` and writes `x_next`.


@dataclass
class Model:
    backend: Backend
    network: Engine
    history: Engine | None = None
    clip_frames: int = 1
    max_batch: int = 1

    @classmethod
    def load(
        cls, bundle: Bundle, role: Role, variant: Variant, backend: Backend, replay: bool = True
    ) -> Model:
        largest = [shapes[-1][0] for shapes in variant.network.shapes.values()]
        graph = bundle.graph(variant.network, variant.dialect)
        network = backend.load(replace(graph, launch="padded", replay=replay))
        clip_frames = bundle.manifest.models[role].clip_frames
        model = cls(backend, network, None, clip_frames, min(largest, default=1))
        if variant.history:
            try:
                model.history = backend.load(
                    replace(bundle.graph(variant.history, variant.dialect), launch="in_place")
                )
            except BaseException:
                model.unload()
                raise
        return model

    def unload(self) -> None:
        for engine in filter(None, (self.network, self.history)):
            self.backend.unload(engine)

    def advance(self, state: Inputs | None, frame: Resident, ticks: int = 1) -> Inputs:
        """Append `frame` to a source's clip `ticks` times. A new clip is all that frame."""
        if self.history is None:
            return {INPUT: frame}
        if state is None:
            ticks = self.clip_frames
            state = {
                name: self.backend.zeros(spec)
                for name, spec in self.history.inputs.items()
                if name != INPUT
            }
        for _ in range(min(ticks, self.clip_frames)):
            following = self.history.run_resident({INPUT: frame, **state})
            state = {name: following[name + NEXT] for name in state}
        return state

    def submit(self, parts: Iterable[Inputs], fetch: Collection[str] | None = None) -> Pending:
        """Start all the rows of `parts`, which must not be empty, in as few batches as fit."""
        network = self.network
        names = list(network.inputs)
        started = [
            network.submit({name: [part[name] for part in batch] for name in names}, fetch)
            for batch in self._batches(parts, names[0])
        ]
        return started[0] if len(started) == 1 else lambda: joined([wait() for wait in started])

    def run(self, parts: Iterable[Inputs], fetch: Collection[str] | None = None) -> Outputs:
        return self.submit(parts, fetch)()

    def inputs_for(self, samples: NDArray[Any]) -> Iterator[Inputs]:
        """Inputs for stand-alone samples, which for a model with history are whole clips."""
        if self.history is None:
            for start in range(0, len(samples), self.max_batch):
                yield dict(feeds_of(samples[start : start + self.max_batch]))
            return
        for clip in samples:
            state = self.advance(None, clip[:1])
            for index in range(1, len(clip)):
                state = self.advance(state, clip[index : index + 1])
            yield state

    def evaluate(self, samples: NDArray[Any], fetch: Collection[str] | None = None) -> Outputs:
        return self.run(self.inputs_for(samples), fetch)

    def _batches(self, parts: Iterable[Inputs], name: str) -> Iterator[Sequence[Inputs]]:
        batch: list[Inputs] = []
        rows = 0
        for part in parts:
            if batch and rows + part[name].shape[0] > self.max_batch:
                yield batch
                batch, rows = [], 0
            batch.append(part)
            rows += part[name].shape[0]
        yield batch


def joined(results: Sequence[Outputs]) -> Outputs:
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


@dataclass(frozen=True)
class FunctionEngine(Engine):
    function: Callable[[Outputs], Outputs]
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec] = field(default_factory=dict)

    def run(self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None) -> Outputs:
        return self.function(
            {name: np.concatenate(list(map(np.asarray, parts_of(f)))) for name, f in feeds.items()}
        )


def finish(work: Work[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as stop:
        result: T = stop.value
        return result


def feeds_of(samples: NDArray[Any]) -> Outputs:
    """The samples of a network with several inputs are records, with a field for each."""
    if samples.dtype.names is None:
        return {INPUT: samples}
    return {name: np.ascontiguousarray(samples[name]) for name in samples.dtype.names}


def samples_of(feeds: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    """The inverse of `feeds_of`."""
    if feeds.keys() == {INPUT}:
        return feeds[INPUT]
    fields = [(name, rows.dtype, rows.shape[1:]) for name, rows in feeds.items()]
    samples = np.empty(len(next(iter(feeds.values()))), fields)
    for name, rows in feeds.items():
        samples[name] = rows
    return samples
