"""Running one TensorRT engine: feeds in, a launch, outputs out."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .cuda_memory import DeviceTensor, Memory, byte_size
from .feeds import Shape, feed_shapes, fetched_names, parts_of
from .protocol import Engine, Feed, Graph, Pending, Resident
from .tensorrt_contexts import Contexts

_MOST_CALLS = 1024  # That are remembered. Joined batches can be made up in many ways.


class _Call(NamedTuple):
    """What follows from the names, shapes and types of a call's feeds."""

    padded: tuple[Shape, ...]
    # The shape and size of each output, without the rows of padding.
    outputs: dict[str, tuple[Shape, int]]


class TensorRTEngine(Engine):
    def __init__(self, graph: Graph, contexts: Contexts, memory: Memory) -> None:
        self.name = graph.path.name
        self.contexts = contexts
        self.inputs, self.outputs = contexts.inputs, contexts.outputs
        self._graph = graph
        self._memory = memory
        self._device = memory.device
        self._calls: dict[tuple[object, ...], _Call] = {}
        # The resident tensor, if any, of which each input's buffer is a copy.
        self._copies: dict[str, tuple[int, DeviceTensor]] = {}

    def run(
        self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        return self.submit(feeds, fetch)()

    def submit(self, feeds: Mapping[str, Feed], fetch: Collection[str] | None = None) -> Pending:
        names = fetched_names(self._graph, self.outputs, fetch)
        with self._device:
            return self._memory.read(self._enqueue(feeds, names))

    def run_resident(self, feeds: Mapping[str, Feed]) -> dict[str, Resident]:
        with self._device:
            outputs: dict[str, Any] = self._enqueue(feeds, self.outputs)
            if self._graph.launch != "in_place":
                for name, tensor in outputs.items():  # The next run overwrites the bound buffers.
                    outputs[name] = self._memory.clone(tensor)
            return outputs

    def inspect(self) -> str:
        """What TensorRT made of the graph, in its engine inspector's JSON."""
        with self._device:
            return self.contexts.inspect()

    def close(self) -> None:
        self.contexts.close()
        self._copies.clear()

    def _enqueue(
        self, feeds: Mapping[str, Feed], names: Collection[str]
    ) -> dict[str, DeviceTensor]:
        call, memory = self._checked(feeds), self._memory
        binding = self.contexts.binding(call.padded)
        tensors = binding.tensors
        if self._graph.launch == "in_place":
            tensors = self._in_place(feeds, tensors)
            self.contexts.point(binding.context, tensors)
        else:
            self._copy_in(feeds, tensors)
        self.contexts.launch(binding)
        outputs = {}
        for name in names:
            tensor, (shape, size) = tensors[name], call.outputs[name]
            if size != tensor.nbytes:
                tensor = DeviceTensor(shape, tensor.dtype, size, tensor.block, memory)
            outputs[name] = tensor
        return outputs

    def _checked(self, feeds: Mapping[str, Feed]) -> _Call:
        """Checking costs more than launching, so each kind of call is checked once."""
        signature: list[object] = [len(feeds)]
        for name, feed in feeds.items():
            for part in feed if isinstance(feed, list) else (feed,):
                signature += name, getattr(part, "shape", None), getattr(part, "dtype", None)
        key = tuple(signature)
        if key not in self._calls:
            shapes, rows = self.contexts.padded(feed_shapes(self._graph, self.inputs, feeds))
            padded = tuple(shapes.values())
            tensors, outputs = self.contexts.binding(padded).tensors, {}
            for name, spec in self.outputs.items():
                shape = tensors[name].shape
                if rows is not None and spec.shape[:1] == (-1,):
                    shape = (rows, *shape[1:])
                outputs[name] = shape, byte_size(shape, spec.dtype)
            if len(self._calls) == _MOST_CALLS:
                self._calls.clear()
            self._calls[key] = _Call(padded, outputs)
        return self._calls[key]

    def _copy_in(self, feeds: Mapping[str, Feed], buffers: Mapping[str, DeviceTensor]) -> None:
        for name, feed in feeds.items():
            parts = feed if isinstance(feed, list) else (feed,)
            address = buffers[name].block.address
            whole = parts[0] if len(parts) == 1 and isinstance(parts[0], DeviceTensor) else None
            held = self._copies.pop(name, None)
            if held is None or held[0] != address or held[1] is not whole:
                self._memory.write(address, parts)
            if whole is not None:
                self._copies[name] = address, whole

    def _in_place(
        self, feeds: Mapping[str, Feed], buffers: Mapping[str, DeviceTensor]
    ) -> dict[str, DeviceTensor]:
        """The feeds that are on the device already, and new tensors for the outputs."""
        tensors = {}
        for name, feed in feeds.items():
            if isinstance(feed, DeviceTensor) and feed.memory is self._memory:
                tensors[name] = feed
            else:
                tensors[name] = buffers[name]
                self._memory.write(buffers[name].block.address, parts_of(feed))
        for name, spec in self.outputs.items():
            tensors[name] = self._memory.empty(buffers[name].shape, spec.dtype)
        return tensors
