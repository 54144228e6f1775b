"""The ONNX parser, and the network of layers that it makes."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import onnx

from tests.standin.tensorrt.enums import (
    FROM_ONNX,
    IS_8,
    DataType,
    LayerType,
    NetworkDefinitionCreationFlag,
)
from tests.standin.tensorrt.sessions import open_session

_NEWEST_OPSET = 17 if IS_8 else 20
# Any other operator passes for an elementwise layer.
_LAYER_TYPES = {
    "Cast": LayerType.CAST,
    "Constant": LayerType.CONSTANT,
    "Conv": LayerType.CONVOLUTION,
    "DequantizeLinear": LayerType.DEQUANTIZE,
    "Gemm": LayerType.MATRIX_MULTIPLY,
    "LayerNormalization": LayerType.NORMALIZATION,
    "MatMul": LayerType.MATRIX_MULTIPLY,
    "QuantizeLinear": LayerType.QUANTIZE,
    "Reshape": LayerType.SHUFFLE,
    "Transpose": LayerType.SHUFFLE,
}


@dataclass(slots=True)
class Tensor:
    name: str
    dtype: DataType
    shape: tuple = ()
    is_shape_tensor: bool = False


def tensor_of(value):
    kind = value.type.tensor_type
    shape = tuple(axis.dim_value if axis.HasField("dim_value") else -1 for axis in kind.shape.dim)
    return Tensor(value.name, FROM_ONNX.get(kind.elem_type), shape)


def inputs_of(graph):
    weights = {each.name for each in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


@dataclass(slots=True)
class Layer:
    name: str
    type: LayerType
    _inputs: list
    _outputs: list
    metadata: str = ""
    precision: DataType | None = None
    _output_types: dict = field(default_factory=dict)

    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))
    precision_is_set = property(lambda self: self.precision is not None)

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]

    def set_output_type(self, index, dtype):
        self._output_types[index] = dtype


class Network:
    def __init__(self, flags):
        chosen = {flag.name for flag in NetworkDefinitionCreationFlag if flags >> flag & 1}
        self._strong = "STRONGLY_TYPED" in chosen
        self._explicit_batch = "EXPLICIT_BATCH" in chosen or not IS_8
        self._model = self._serialized = self._file_name = None

    num_inputs = property(lambda self: len(inputs_of(self._model.graph)))
    num_layers = property(lambda self: len(self._layers))

    def get_input(self, index):
        return tensor_of(inputs_of(self._model.graph)[index])

    def get_layer(self, index):
        return self._layers[index]

    @cached_property
    def _layers(self):
        """A constant for each weight, and a layer for each node. Tensors keep their ONNX names."""
        graph = onnx.shape_inference.infer_shapes(self._model).graph
        tensors = {v.name: tensor_of(v) for v in [*graph.input, *graph.value_info, *graph.output]}
        layers = []
        for weight in graph.initializer:
            tensors[weight.name] = Tensor(weight.name, FROM_ONNX[weight.data_type], (*weight.dims,))
            layers.append(Layer(weight.name, LayerType.CONSTANT, [], [tensors[weight.name]]))
        for node in graph.node:
            for name in filter(None, node.output):
                tensors.setdefault(name, Tensor(name, DataType.FLOAT))
            name = node.name or f"node_of_{node.output[0]}"
            metadata = "" if IS_8 else f"[ONNX Layer: {name}]"
            if IS_8 and node.op_type == "LayerNormalization":
                name = f"(Unnamed Layer* {len(layers)}) [Normalization]"
            kind = _LAYER_TYPES.get(node.op_type, LayerType.ELEMENTWISE)
            inputs = [tensors.get(each) for each in node.input]
            outputs = [tensors[each] for each in node.output if each]
            layers.append(Layer(name, kind, inputs, outputs, metadata))
        return layers


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network
        self._errors = []

    num_errors = property(lambda self: len(self._errors))

    def get_error(self, index):
        return self._errors[index]

    def set_flag(self, flag):
        """None of them changes what ONNX Runtime computes."""

    def parse(self, model, path=None):
        network = self._network
        try:
            parsed = onnx.load_from_string(bytes(model))
            onnx.load_external_data_for_model(parsed, str(Path(path or ".").parent))
            serialized = parsed.SerializeToString()
            open_session(serialized)
        except Exception as error:  # Protobuf's and ONNX Runtime's share no narrower base.
            self._errors = [str(error)]
        else:
            self._errors = list(_objections(parsed, network))
            network._model, network._serialized = parsed, serialized
            network._file_name = Path(path).name if path else parsed.graph.name
        return not self._errors


def _objections(model, network):
    """What ONNX Runtime takes, but TensorRT's parser is documented not to."""
    graph = model.graph
    if not network._explicit_batch:
        yield "The parser needs a network made with EXPLICIT_BATCH."
    if any(not each.domain and each.version > _NEWEST_OPSET for each in model.opset_import):
        yield f"The newest opset that this version knows is {_NEWEST_OPSET}."
    bytes_in = {v.name for v in inputs_of(graph) if tensor_of(v).dtype == DataType.UINT8}
    halves = {w.name for w in graph.initializer if w.data_type == onnx.TensorProto.FLOAT16}
    for node in graph.node:
        if bytes_in.intersection(node.input) and not _casts_to_float(node):
            yield f"{node.op_type} {node.name}: a UINT8 input must first be cast to FP16 or FP32."
        if IS_8 and node.op_type.endswith("uantizeLinear") and node.input[1] in halves:
            yield f"{node.op_type} {node.name}: the scale must be FP32."


def _casts_to_float(node):
    floats = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
    return node.op_type == "Cast" and onnx.helper.get_node_attr_value(node, "to") in floats
