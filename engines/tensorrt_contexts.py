"""The execution contexts of one TensorRT engine, each with its buffers and its CUDA graph."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import EngineError
from .cache import read_checked, write_checked
from .cuda_memory import DeviceTensor, Memory, byte_size
from .feeds import Shape, cannot_run
from .pool import Block, SharedBlock
from .protocol import Graph, Resident, TensorSpec
from .tensorrt_versions import TensorRT

log = logging.getLogger(__name__)

MOST_SHAPES = 32  # Of one engine that keep a context and a CUDA graph. The least recent gives way.

_DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}


def batch_sizes(smallest: int, largest: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, so that padding is under a third of any batch."""
    steps = {factor << power for factor in (1, 3) for power in range(largest.bit_length())}
    return sorted(size for size in steps | {largest} if smallest <= size <= largest)


@dataclass(slots=True)
class Binding:
    """A context set up for one set of input shapes.

    A CUDA graph freezes the addresses and also the state of the context that it was captured from.
    So shapes cannot share a context, though they do share buffers.
    """

    context: Any
    tensors: dict[str, DeviceTensor]
    scratch: Block
    runs: int = 0
    cuda_graph: Any = None


class Contexts:
    """Use it inside `with memory.device:`. `inputs` leaves out those that are `bound`."""

    def __init__(
        self,
        library: TensorRT,
        engine: Any,
        graph: Graph,
        memory: Memory,
        kernels_path: Path,
        bound: Mapping[str, Resident],
    ) -> None:
        self._library = library
        self._engine = engine
        self._graph = graph
        self._memory = memory
        self._device = memory.device
        self._bound = bound
        self.inputs: dict[str, TensorSpec] = {}
        self.outputs: dict[str, TensorSpec] = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            is_input = engine.get_tensor_mode(name) == library.trt.TensorIOMode.INPUT
            if name not in bound:
                (self.inputs if is_input else self.outputs)[name] = self._spec(name)
        self._buffers = {name: SharedBlock(memory.on_device) for name in self.inputs | self.outputs}
        self._bindings: OrderedDict[tuple[Shape, ...], Binding] = OrderedDict()
        self._most_shapes = MOST_SHAPES
        self._sizes: list[int] = []
        replays = graph.replay and graph.launch != "in_place"
        self._captures = replays and not library.captures_itself
        self.uncaptured: str | None = None
        self._kernels_path = kernels_path
        self._saved_kernels = read_checked(kernels_path)
        self._kernels = library.create_kernel_cache(engine, self._saved_kernels, replays)
        self._spare_contexts: list[Any] = []

    def prepare(self) -> None:
        """Do at load all that can be done before the shapes are known."""
        # TensorRT-RTX compiles its kernels now.
        self._spare_contexts.append(self._new_context())
        limits = [self._graph.shapes[n] for n, spec in self.inputs.items() if -1 in spec.shape]
        if self._graph.launch != "exact" and limits:
            # The largest comes first, so that the others fit in its buffers.
            largest, *others = batch_sizes(limits[0][0][0], limits[0][-1][0])[::-1]
            self._warm_up(largest)
            for size in others:
                try:
                    self._spare_contexts.append(self._new_context())
                except EngineError as error:  # Most likely out of memory.
                    log.warning("%s Batches of %d will be padded further.", str(error), size)
                else:
                    self._warm_up(size)
        elif self._graph.launch != "exact":
            self._warm_up(0)
        self._save_kernels()

    def padded(self, shapes: dict[str, Shape]) -> tuple[dict[str, Shape], int | None]:
        """The shapes to run in place of these, and how many rows are real if any are added."""
        rows = {shapes[name][0] for name, spec in self.inputs.items() if spec.shape[:1] == (-1,)}
        if not self._sizes or len(rows) != 1:  # Batches that disagree are for TensorRT to refuse.
            return shapes, None
        (real,) = rows
        return self._shapes_for(min(size for size in self._sizes if size >= real)), real

    def binding(self, key: tuple[Shape, ...]) -> Binding:
        """For these shapes, in the order of `inputs`."""
        if key not in self._bindings:
            self._bindings[key] = self._bind(dict(zip(self.inputs, key, strict=True)))
        self._bindings.move_to_end(key)
        return self._bindings[key]

    def launch(self, binding: Binding) -> None:
        # The first run with new shapes does set-up work that cannot be captured.
        if binding.runs == 1 and self._captures:
            try:
                binding.cuda_graph = self._device.capture(partial(self._execute, binding.context))
            except EngineError as error:
                self._captures, self.uncaptured = False, str(error)
                name = self._graph.path.name
                log.warning("%s cannot be a CUDA graph, so it runs slower. %s", name, str(error))
        if binding.cuda_graph is None:
            self._execute(binding.context)
        else:
            self._device.launch(binding.cuda_graph)
        binding.runs += 1

    def point(self, context: Any, tensors: Mapping[str, Resident]) -> None:
        """Make the context's next launch use these tensors. Queued launches keep theirs."""
        for name, tensor in tensors.items():
            assert isinstance(tensor, DeviceTensor)
            if not context.set_tensor_address(name, tensor.block.address):
                raise self._library.messages.failure(f"Cannot bind {self._named(name)}")

    def inspect(self) -> str:
        inspector = self._engine.create_engine_inspector()
        return str(inspector.get_engine_information(self._library.trt.LayerInformationFormat.JSON))

    def close(self) -> None:
        """Free TensorRT's objects, each before the one that made it. The stream must be idle."""
        self._save_kernels()  # Again, for those that were specialised to the shapes since seen.
        for binding in self._bindings.values():
            if binding.cuda_graph is not None:
                self._device.destroy(binding.cuda_graph)
            binding.context = None
        self._bindings.clear()
        self._spare_contexts.clear()
        self._kernels = None
        self._engine = None

    def _shapes_for(self, rows: int) -> dict[str, Shape]:
        return {
            name: (rows, *spec.shape[1:]) if spec.shape[:1] == (-1,) else spec.shape
            for name, spec in self.inputs.items()
        }

    def _warm_up(self, rows: int) -> None:
        binding = self.binding(tuple(self._shapes_for(rows).values()))
        if not self._sizes:  # Later, the rows that pad a batch are left over from earlier ones.
            for name in self.inputs:
                block = binding.tensors[name].block
                self._device.clear(block.address, block.size)
        # The second launch captures, and is the first replay, which is slower than the rest.
        self.launch(binding)
        self.launch(binding)
        if rows:
            self._sizes.append(rows)

    def _execute(self, context: Any) -> None:
        self._library.messages.clear()
        if not context.execute_async_v3(int(self._device.stream)):
            raise self._library.messages.failure(f"Cannot run {self._graph.path.name}")

    def _bind(self, shapes: dict[str, Shape]) -> Binding:
        context = self._free_context()
        try:
            all_shapes = shapes | self._output_shapes(context, shapes)
            size = self._library.scratch_size(self._engine, context)
            scratch = self._memory.scratch.at_least(size)
            self._library.set_scratch(context, scratch.address, scratch.size)
            tensors = {}
            for name, spec in (self.inputs | self.outputs).items():
                shape = all_shapes[name]
                size = byte_size(shape, spec.dtype)
                block = self._buffers[name].at_least(size)
                tensors[name] = DeviceTensor(shape, spec.dtype, size, block, self._memory)
            self.point(context, {**self._bound, **tensors})
            return Binding(context, tensors, scratch)
        except EngineError:
            self._spare_contexts.append(context)
            raise

    def _output_shapes(self, context: Any, shapes: dict[str, Shape]) -> dict[str, Shape]:
        messages = self._library.messages
        refusal = cannot_run(self._graph, shapes)
        messages.clear()
        for name, shape in shapes.items():
            if -1 in self.inputs[name].shape and not context.set_input_shape(name, shape):
                raise messages.failure(refusal)
        try:
            context.infer_shapes()
        except RuntimeError:  # Each shape is within its limits, but they do not suit each other.
            raise messages.failure(refusal) from None
        outputs = {name: tuple(context.get_tensor_shape(name)) for name in self.outputs}
        for name, shape in outputs.items():
            if -1 in shape:
                raise EngineError(
                    f"The shape of {self._named(name)} depends on the data. Export the graph "
                    "without its NonMaxSuppression or NonZero nodes."
                )
        return outputs

    def _free_context(self) -> Any:
        if self._spare_contexts:
            return self._spare_contexts.pop()
        if len(self._bindings) < self._most_shapes:
            try:
                return self._new_context()
            except EngineError as error:  # Most likely out of memory. Those that exist can serve.
                if not self._bindings:
                    raise
                self._most_shapes = len(self._bindings)
                log.warning("%s Changes of shape will be slower.", str(error))
        _, oldest = self._bindings.popitem(last=False)
        self._device.drain()  # A context must not change under work that is still queued.
        if oldest.cuda_graph is not None:
            self._device.destroy(oldest.cuda_graph)
        return oldest.context

    def _new_context(self) -> Any:
        if self._engine is None:
            raise EngineError(f"Cannot run {self._graph.path.name}: it has been unloaded.")
        messages = self._library.messages
        messages.clear()
        context = self._library.create_context(self._engine, self._kernels)
        # On 8.6, only an engine's first context starts with a profile.
        if context is None or (
            context.active_optimization_profile < 0
            and not context.set_optimization_profile_async(0, int(self._device.stream))
        ):
            raise messages.failure(f"Cannot prepare {self._graph.path.name} to run")
        # A context inherits the plan's detailed verbosity, which would slow each launch.
        context.nvtx_verbosity = self._library.trt.ProfilingVerbosity.LAYER_NAMES_ONLY
        return context

    def _save_kernels(self) -> None:
        kernels = self._kernels.serialize() if self._kernels else None
        if kernels and kernels != self._saved_kernels:
            write_checked(self._kernels_path, kernels)
            self._saved_kernels = kernels

    def _spec(self, name: str) -> TensorSpec:
        if self._engine.get_tensor_location(name) != self._library.trt.TensorLocation.DEVICE:
            raise EngineError(f"{self._named(name)} holds a shape. Remove it from the graph.")
        dtype = self._engine.get_tensor_dtype(name).name
        if dtype not in _DTYPES:
            raise EngineError(f"{self._named(name)} is {dtype}, for which NumPy has no type.")
        return TensorSpec(tuple(self._engine.get_tensor_shape(name)), np.dtype(_DTYPES[dtype]))

    def _named(self, tensor: str) -> str:
        return f"{tensor!r} of {self._graph.path.name}"
