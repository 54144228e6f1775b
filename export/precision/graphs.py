"""The graphs of one stage, held in memory and run as the runtime would run them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, ValueInfoProto, helper

from ...calib.cost import multiply_adds
from ...calib.graph import Runner
from ...engines import TensorSpec, open_backend
from ...runtime.bundle.model import INPUT, FunctionEngine, Model, Outputs, feeds_of


@dataclass(frozen=True)
class StageGraphs:
    network: ModelProto
    history: ModelProto | None = None
    clip_frames: int = 1
    rewritten_for: Literal["cpu", "gpu"] | None = None

    @property
    def input_specs(self) -> dict[str, TensorSpec]:
        return {item.name: _spec(item) for item in self.network.graph.input}

    @cached_property
    def multiply_adds(self) -> int:
        """For one sample, or one tick of one source."""
        return sum(int(multiply_adds(graph)) for graph in (self.network, self.history) if graph)

    def model(self) -> Model:
        history = _engine(self.history) if self.history else None
        return Model(open_backend("onnxruntime"), _engine(self.network), history, self.clip_frames)

    def network_feeds(self, samples: NDArray[Any]) -> list[Outputs]:
        """The network's inputs for each sample. For a clip, they are what the history made."""
        if self.history is None:
            return [feeds_of(samples[row : row + 1]) for row in range(len(samples))]
        names = self.input_specs
        return [{name: state[name] for name in names} for state in self._states(samples)]

    def history_feeds(self, clips: NDArray[Any]) -> Iterator[Outputs]:
        """For each clip, the history's inputs when its last frame comes again."""
        for clip, state in zip(clips, self._states(clips), strict=True):
            yield {INPUT: clip[-1:], **state}

    def _states(self, clips: NDArray[Any]) -> Iterator[Outputs]:
        assert self.history
        history = _engine(self.history)
        replay = Model(open_backend("onnxruntime"), history, history, self.clip_frames)
        for state in replay.inputs_for(clips):
            yield {name: np.asarray(value) for name, value in state.items()}


def _engine(model: ModelProto) -> FunctionEngine:
    """On a `Runner`, which leaves simulated rounding and Q/DQ pairs as they are."""
    return FunctionEngine(Runner(model), {item.name: _spec(item) for item in model.graph.input})


def _spec(item: ValueInfoProto) -> TensorSpec:
    tensor = item.type.tensor_type
    shape = tuple(dim.dim_value or -1 for dim in tensor.shape.dim)
    return TensorSpec(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
