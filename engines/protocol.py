"""What every backend offers: named arrays in, named arrays out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Precision: TypeAlias = Literal["fp32", "fp16", "int8"]

# The form of ONNX graph that a backend takes. "tensorrt8" is an FP32 graph (with Q/DQ for INT8)
# whose precision is set by builder flags; "tensorrt" is strongly typed (10, 11 and RTX).
Dialect: TypeAlias = Literal["onnxruntime", "tensorrt8", "tensorrt"]


class Resident(Protocol):
    """A tensor that lives where the backend computes. On a CPU it is a NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


# A list is joined along axis 0, which is how several sources share one batch.
Feed: TypeAlias = Resident | list[Resident]

# Waits for work that has been submitted, and returns its outputs. Call it once.
Pending: TypeAlias = Callable[[], dict[str, NDArray[Any]]]

# How a GPU launches a graph. A CPU gives the same results and has no use for it.
#   "exact":    each new set of shapes is prepared when it first comes.
#   "padded":   only the first axis varies and its rows are independent, so batches are padded to
#               a few sizes, which are all prepared at load.
#   "in_place": resident tensors are read and written where they lie, with no copy. That rules out
#               a CUDA graph, so it suits a few kernels on large tensors. Shapes must be fixed.
Launch: TypeAlias = Literal["exact", "padded", "in_place"]


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a graph. A dynamic axis is -1."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Graph:
    """An ONNX file and what a builder must know about it.

    `shapes` gives the smallest, usual and largest shape of each input with a dynamic axis.
    Every backend refuses a feed outside those limits, so the caller splits a larger batch.
    `fp32_layers` names the nodes that the "tensorrt8" dialect must keep out of FP16.
    `dialect` is one of the backend's `dialects`, and by default its own.
    Without `replay`, it is never made a CUDA graph.
    """

    path: Path
    sha256: str
    precision: Precision = "fp32"
    shapes: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    fp32_layers: Sequence[str] = ()
    dialect: Dialect | None = None
    launch: Launch = "exact"
    replay: bool = True


class Engine(ABC):
    """One loaded graph. It is not thread-safe. One that computes on the host needs only `run`."""

    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]

    @abstractmethod
    def run(
        self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        """Return the outputs named in `fetch` (all by default) as arrays that the caller owns."""

    def submit(self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None) -> Pending:
        """Start `run` without waiting for it. The engine may be run again meanwhile."""
        return self.run(feeds, fetch).copy

    def run_resident(self, feeds: Mapping[str, Feed]) -> dict[str, Resident]:
        """Return every output without copying it to the host, or waiting for it."""
        return dict(self.run(feeds))


class Backend(Protocol):
    """Loads graphs. Its engines share one order of execution, so they can feed each other."""

    name: str  # "onnxruntime" or "tensorrt".
    version: str
    dialect: Dialect
    dialects: Sequence[Dialect]  # All that it can load, its own `dialect` first.
    device: str  # The processor's name, as a person would write it in a table of results.
    fingerprint: str  # Changes whenever the engines would be rebuilt: with the library or device.

    @property
    def uncaptured(self) -> Mapping[str, str]:
        """Why a loaded graph, known by its file's name, could not become a CUDA graph."""

    @property
    def builds(self) -> int:
        """How many engines `load` has built, and not found cached. A new one is still unchecked."""

    def load(self, graph: Graph, bound: Mapping[str, Resident] | None = None) -> Engine:
        """Load the graph, building and caching an engine first if the backend needs one.

        The inputs in `bound` are read where they lie at every run, and are not fed.
        """

    def unload(self, engine: Engine) -> None:
        """Free one of its engines."""

    def discard(self, graph: Graph) -> None:
        """Drop the graph's cached engine, if there is one, so that `load` builds it again."""

    def upload(self, array: NDArray[Any]) -> Resident:
        """Move an array to the backend. The caller must not change the array afterwards."""

    def zeros(self, spec: TensorSpec) -> Resident: ...

    def stage(self, arrays: Sequence[NDArray[np.uint8]]) -> object:
        """Copy bytes, end to end, to where they upload fastest. Any thread may call this."""

    def overwrite(self, tensor: Resident, offset: int, staged: object) -> None:
        """Put staged bytes in a bound tensor, after all that was submitted so far has run."""

    def download(self, tensor: Resident) -> NDArray[Any]: ...

    def close(self) -> None:
        """Free every engine and buffer."""
