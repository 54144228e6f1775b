"""One network of a recipe, ready to be run in PyTorch or turned into graphs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..models.yowo import Yowo
from ..models.yowov2 import YowoV2
from ..runtime.bundle.model import INPUT, NEXT, Outputs, feeds_of
from .precision.graphs import StageGraphs
from .rewrites import Target
from .rewrites.yowo.detector import rewrite_detector
from .stages.heads import Head, Normalise
from .tracing import batch_axes, trace

# The usual and the largest batch, on a CPU and on a GPU. A CPU is fastest while a batch's
# activations fit in its cache.
Batches: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
POSE_BATCHES: Batches = ((1, 4), (4, 32))


class Exportable(ABC):
    architecture: str
    # The ticks in its history or, if it has none, between two of its runs.
    clip_frames = 1
    batches: Batches = ((1, 1), (1, 8))
    input_names: Sequence[str] = (INPUT,)

    @abstractmethod
    def reference(self, samples: NDArray[Any]) -> Outputs:
        """What the network as published gives, with no rewrite and no ONNX in between."""

    @abstractmethod
    def graphs(self, target: Target | None) -> StageGraphs:
        """The simplified FP32 graphs. With no target, they are the plain export."""


@dataclass(frozen=True)
class Traceable:
    """A module with example inputs, and the names of its outputs."""

    module: nn.Module
    inputs: dict[str, Tensor]
    outputs: Sequence[str]


class TorchExportable(Exportable):
    @abstractmethod
    def modules(self, target: Target | None) -> tuple[Traceable, Traceable | None]:
        """The network and, if it looks at clips, its history."""

    def graphs(self, target: Target | None) -> StageGraphs:
        network, history = self.modules(target)
        axes = batch_axes(*network.inputs, *network.outputs)
        return StageGraphs(
            trace(network.module, network.inputs, network.outputs, axes),
            trace(history.module, history.inputs, history.outputs) if history else None,
            self.clip_frames,
            target,
        )


@dataclass
class SingleStep(TorchExportable):
    """A network with no memory. `before` prepares the first of its inputs."""

    architecture: str
    # The network as published for None, and the same function in a faster form for a target.
    rewrite: Callable[[Target | None], nn.Module]
    before: nn.Module
    head: Head
    inputs: dict[str, Tensor]

    def __post_init__(self) -> None:
        self.input_names = list(self.inputs)

    def reference(self, samples: NDArray[Any]) -> Outputs:
        return run_one_by_one(self.modules(None)[0].module, samples, self.head.names)

    def modules(self, target: Target | None) -> tuple[Traceable, None]:
        module = StageModule(self.before, self.rewrite(target), self.head)
        return Traceable(module, self.inputs, self.head.names), None


@dataclass
class ClipDetector(TorchExportable):
    """YOWO: a history that takes one frame a tick, and a network that reads the history."""

    architecture: str
    network: Yowo | YowoV2
    normalise: Normalise
    head: Head
    size_hw: tuple[int, int]
    clip_frames: int

    def reference(self, samples: NDArray[Any]) -> Outputs:
        def whole_clip(clip: Tensor) -> Any:
            return self.head(self.network(self.normalise(clip[0]).transpose(0, 1)[None]))

        return run_one_by_one(whole_clip, samples, self.head.names)

    def modules(self, target: Target | None) -> tuple[Traceable, Traceable]:
        history, trunk = rewrite_detector(self.network, self.clip_frames, self.size_hw, target)
        state = {f"state{i}": torch.zeros(shape) for i, shape in enumerate(history.state_shapes)}
        frame = torch.zeros(1, *self.size_hw, 3, dtype=torch.uint8)
        read = dict(list(state.items())[: history.trunk_inputs])
        return (
            Traceable(StageModule(nn.Identity(), trunk, self.head), read, self.head.names),
            Traceable(
                StageModule(self.normalise, history, None),
                {INPUT: frame, **state},
                [name + NEXT for name in state],
            ),
        )


class StageModule(nn.Module):
    """A network between the preparation of its first input and the decoding of its outputs."""

    def __init__(self, before: nn.Module, network: nn.Module, decode: Head | None) -> None:
        super().__init__()
        self.before, self.network, self.decode = before, network, decode

    def forward(self, first: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        result = self.network(self.before(first), *rest)
        outputs = (result,) if isinstance(result, Tensor) else tuple(result)
        return outputs if self.decode is None else tuple(self.decode(*outputs))


def run_one_by_one(
    module: Callable[..., Sequence[Tensor]], samples: NDArray[Any], names: Sequence[str]
) -> Outputs:
    with torch.inference_mode():
        feeds = (feeds_of(samples[row : row + 1]) for row in range(len(samples)))
        results = [module(*map(torch.tensor, each.values())) for each in feeds]
    return {
        name: torch.cat([result[i] for result in results]).numpy() for i, name in enumerate(names)
    }
