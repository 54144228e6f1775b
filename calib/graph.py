"""An index of an ONNX graph, a writer for graphs derived from it, and a runner for both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ..common.cores import allowed_cores

Array: TypeAlias = NDArray[Any]
Batch: TypeAlias = Mapping[str, Array]

CONVOLUTIONS = frozenset({"Conv", "ConvTranspose"})
PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum"})
# Operators that only select or rearrange values, and so add no rounding of their own.
MOVES = frozenset(
    {
        *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND"),
        *("Identity", "MaxPool", "Pad", "Relu", "Reshape", "Slice", "SpaceToDepth", "Split"),
        *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
    }
)
# Shape inference reads the values of small constants only: shapes, axes and Resize scales.
_LARGEST_SHAPE_CONSTANT = 64


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(item) for item in node.attribute if item.name == name)
    return next(found, default)


def subgraphs(node: NodeProto) -> list[onnx.GraphProto]:
    return [item.g for item in node.attribute if item.HasField("g")]


def reads(node: NodeProto) -> list[str]:
    """The tensors that a node reads, those that its subgraphs name included."""
    inner = [name for graph in subgraphs(node) for step in graph.node for name in reads(step)]
    return [name for name in (*node.input, *inner) if name]


def opset(model: ModelProto) -> int:
    return next(int(item.version) for item in model.opset_import if item.domain in ("", "ai.onnx"))


class Network:
    """Who makes and who reads each tensor, with types, and shapes at batch 1. Copies no weights."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.nodes: dict[str, NodeProto] = {}
        for node in model.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
            elif not node.name or node.name in self.nodes:
                raise ValueError(f"The {node.op_type} node {node.name!r} needs a name of its own.")
            else:
                self.nodes[node.name] = node
        self.inputs = [item for item in model.graph.input if item.name not in self.constants]
        self.outputs = [item.name for item in model.graph.output]
        self.producer = {name: node for node in self for name in node.output if name}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self:
            for name in dict.fromkeys(reads(node)):
                self._readers[name].append(node)
        self.types = {name: tensor.data_type for name, tensor in self.constants.items()}
        # An axis whose length cannot be inferred is -1.
        self.shapes = {name: tuple(tensor.dims) for name, tensor in self.constants.items()}
        self._infer()

    def __iter__(self) -> Iterator[NodeProto]:
        return iter(self.nodes.values())

    def _infer(self) -> None:
        outline = helper.make_model(
            helper.make_graph(list(self), "outline", self.inputs, []),
            opset_imports=self.model.opset_import,
        )
        for item in outline.graph.input:
            for axis in item.type.tensor_type.shape.dim:
                axis.dim_value = max(axis.dim_value, 1)
        for name, tensor in self.constants.items():
            if prod(tensor.dims) <= _LARGEST_SHAPE_CONSTANT:
                outline.graph.initializer.append(tensor)
                outline.graph.initializer[-1].name = name
            else:
                outline.graph.input.append(
                    helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
                )
        graph = onnx.shape_inference.infer_shapes(outline, data_prop=True).graph
        for item in (*graph.input, *graph.value_info):
            kind = item.type.tensor_type
            self.types[item.name] = kind.elem_type
            if kind.HasField("shape"):
                self.shapes[item.name] = tuple(
                    axis.dim_value if axis.HasField("dim_value") else -1 for axis in kind.shape.dim
                )

    def readers(self, tensor: str) -> list[NodeProto]:
        return self._readers.get(tensor, [])

    def only_reader(self, tensor: str) -> NodeProto | None:
        """The one node that reads the tensor, unless another node or the caller sees it too."""
        readers = self.readers(tensor)
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None

    def after(self, node: NodeProto) -> list[NodeProto]:
        return [reader for name in node.output for reader in self.readers(name)]

    def before(self, node: NodeProto) -> list[NodeProto]:
        return [self.producer[name] for name in reads(node) if name in self.producer]

    def array(self, constant: str) -> Array:
        return numpy_helper.to_array(self.constants[constant])

    def is_float(self, tensor: str) -> bool:
        return self.types.get(tensor) == TensorProto.FLOAT

    def activations(self, names: Iterable[str]) -> list[str]:
        """Those of the tensors that are floats and are not constants."""
        return [name for name in names if self.is_float(name) and name not in self.constants]

    def is_weighted(self, node: NodeProto) -> bool:
        if node.op_type in CONVOLUTIONS:
            return True
        return node.op_type in PRODUCTS and any(name in self.constants for name in node.input[:2])

    def with_parameters(self, changed: Mapping[str, tuple[Array, Array]]) -> ModelProto:
        """A copy of the model in which some convolutions have other weights and biases."""
        writer = Writer(self)
        for node in self:
            twin = writer.copy(node)
            if node.name in changed:
                weights, bias = changed[node.name]
                twin.input[1:] = [
                    writer.constant(f"{node.name}/weights", weights),
                    writer.constant(f"{node.name}/bias", bias),
                ]
        return writer.finish()


def reach(
    starts: Iterable[NodeProto],
    neighbours: Callable[[NodeProto], Iterable[NodeProto]],
    passable: Callable[[NodeProto], bool] = lambda _: True,
) -> dict[str, NodeProto]:
    """The starts, and every node reached from them by stepping onto passable nodes."""
    found = {node.name: node for node in starts}
    pending = list(found.values())
    while pending:
        for node in neighbours(pending.pop()):
            if node.name not in found and passable(node):
                found[node.name] = node
                pending.append(node)
    return found


class Writer:
    """Builds a model node by node, taking from a network the constants that the nodes read."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.nodes: list[NodeProto] = []
        self._model = ModelProto()
        self._taken = {*network.types, *network.producer, *network.nodes}

    def fresh(self, name: str) -> str:
        """A name that no node or tensor has yet."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def constant(self, name: str, value: Array | np.generic) -> str:
        name = self.fresh(name)
        self._model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, op_type: str, inputs: Sequence[str], name: str, **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        name = self.fresh(name)
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def copy(self, node: NodeProto, inputs: Sequence[str] | None = None) -> NodeProto:
        twin = NodeProto()
        twin.CopyFrom(node)
        if inputs is not None:
            twin.input[:] = inputs
        self.nodes.append(twin)
        return twin

    def copy_all(self) -> Iterator[str]:
        """Copy the network, pausing at each tensor that it makes, so that a probe can follow."""
        for node in self.network:
            yield from self.copy(node).output

    def finish(
        self, more_inputs: Iterable[ValueInfoProto] = (), outputs: Iterable[str] | None = None
    ) -> ModelProto:
        """The model, with the network's own outputs unless others are named."""
        source, model = self.network.model, self._model
        model.ir_version = max(source.ir_version, 8)
        model.producer_name = "actedge"
        model.opset_import.extend(source.opset_import)
        model.metadata_props.extend(source.metadata_props)
        graph = model.graph
        graph.name = source.graph.name
        graph.node.extend(self.nodes)
        graph.input.extend([*self.network.inputs, *more_inputs])
        if outputs is None:
            graph.output.extend(source.graph.output)
        else:
            graph.output.extend(ValueInfoProto(name=name) for name in outputs)
        used = {name for node in self.nodes for name in reads(node)}
        used.update(item.name for item in graph.output)
        for name, tensor in self.network.constants.items():
            if name in used:
                graph.initializer.append(tensor)
                graph.initializer[-1].name = name
        return model


class Runner:
    """Named arrays in, named arrays out. Arrays that the graph does not take are ignored."""

    def __init__(self, model: ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Fused INT8 kernels saturate on processors without VNNI, and TensorRT's do not.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # The default order may put off the nodes that summarise a tensor until the very end, which
        # keeps every activation alive. This one follows the order of the file.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = False
        # ONNX Runtime counts the machine's cores, not those that the process may use.
        options.intra_op_num_threads = allowed_cores()
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = {item.name for item in self._session.get_inputs()}
        self._outputs = [item.name for item in self._session.get_outputs()]

    def __call__(self, feed: Batch) -> dict[str, Array]:
        taken = {name: array for name, array in feed.items() if name in self._inputs}
        return dict(zip(self._outputs, self._session.run(None, taken), strict=True))


def run(model: ModelProto, feed: Batch) -> dict[str, Array]:
    """Run one batch. For more than one, keep a `Runner`."""
    return Runner(model)(feed)
