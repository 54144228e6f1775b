"""Keeping chosen ONNX nodes in FP32 when a weakly typed network may use FP16 for the rest."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

from ..common.errors import EngineError
from .protocol import Graph


def pin_to_fp32(trt: Any, network: Any, graph: Graph) -> None:
    for layer in layers_to_pin(trt, network, graph):
        layer.precision = trt.float32
        for index in range(layer.num_outputs):
            layer.set_output_type(index, trt.float32)


def layers_to_pin(trt: Any, network: Any, graph: Graph) -> list[Any]:
    """The floating-point layers that the parser made for the graph's `fp32_layers`.

    A node becomes layers that bear its name, with nameless helpers and constants around them. One
    reshape left in FP16 between two FP32 layers would overflow just the same, so the choice spreads
    from the named layers through every helper and constant that they touch.
    """
    everything = [network.get_layer(index) for index in range(network.num_layers)]
    layers = {i: layer for i, layer in enumerate(everything) if _computes_in_float(trt, layer)}
    helpers_at: defaultdict[str, list[int]] = defaultdict(list)
    for index, layer in layers.items():
        if layer.type == trt.LayerType.CONSTANT or _is_helper(layer):
            for tensor in _inputs(layer) + _outputs(layer):
                helpers_at[tensor.name].append(index)

    pending = [index for index in _made_for_pinned_nodes(everything, graph) if index in layers]
    chosen = set(pending)
    while pending:
        layer = layers[pending.pop()]
        for tensor in _inputs(layer) + _outputs(layer):
            found = set(helpers_at.pop(tensor.name, ())) - chosen
            chosen |= found
            pending += found
    return [layers[index] for index in sorted(chosen)]


def _made_for_pinned_nodes(layers: list[Any], graph: Graph) -> set[int]:
    """Found by name, and by the tensors that they write, which bear the ONNX file's names.

    8.6's parser names no layer of a LayerNormalization, and not the last ones of a LogSoftmax.
    """
    outputs = node_outputs(graph.path.read_bytes())
    makers = {tensor: node for node, tensors in outputs.items() for tensor in tensors}
    made_for: defaultdict[str, set[int]] = defaultdict(set)
    for index, layer in enumerate(layers):
        written = (makers[tensor.name] for tensor in _outputs(layer) if tensor.name in makers)
        for node in (*_node_names(layer, outputs), *written):
            made_for[node].add(index)
    if missed := [node for node in graph.fp32_layers if node not in made_for]:
        more = f" and {len(missed) - 1} more" if missed[1:] else ""
        raise EngineError(
            f"{graph.path.name} could overflow in FP16: TensorRT has no layer to keep in FP32 for "
            f"the node {missed[0]!r}{more}."
        )
    return {index for node in graph.fp32_layers for index in made_for[node]}


def _node_names(layer: Any, nodes: Container[str]) -> list[str]:
    """The nodes that a layer came from. A node's second layer gets a numbered name."""
    recorded = re.findall(r"\[ONNX Layer: (.*?)\](?:$|\W)", layer.metadata or "")
    return recorded or [layer.name if layer.name in nodes else re.sub(r"_\d+$", "", layer.name)]


def _is_helper(layer: Any) -> bool:
    return bool(layer.name.startswith(("(Unnamed Layer", "ONNXTRT_")))


def _computes_in_float(trt: Any, layer: Any) -> bool:
    """A precision must not be set on shape arithmetic, on a cast from integers, or on Q/DQ."""
    if layer.type in (trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE):
        return False
    inputs = _inputs(layer)
    return all(tensor.dtype == trt.float32 for tensor in _outputs(layer)) and (
        not inputs or any(tensor.dtype == trt.float32 for tensor in inputs)
    )


def _inputs(layer: Any) -> list[Any]:
    tensors = (layer.get_input(index) for index in range(layer.num_inputs))
    return [tensor for tensor in tensors if tensor is not None]  # Optional inputs leave gaps.


def _outputs(layer: Any) -> list[Any]:
    return [layer.get_output(index) for index in range(layer.num_outputs)]


# Field numbers, from onnx.proto.
_MODEL_GRAPH, _GRAPH_NODE, _NODE_OUTPUT, _NODE_NAME = 7, 1, 2, 3
# Protocol Buffers' wire types.
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def node_outputs(model: bytes) -> dict[str, list[str]]:
    """The names of each named node's outputs. A parser must have accepted `model` already."""
    return {
        str(name, "utf-8"): [str(output, "utf-8") for output in _field(node, _NODE_OUTPUT)]
        for graph in _field(memoryview(model), _MODEL_GRAPH)
        for node in _field(graph, _GRAPH_NODE)
        for name in _field(node, _NODE_NAME)
    }


def _field(message: memoryview, number: int) -> Iterator[memoryview]:
    """Each value of a field that holds strings or messages."""
    while message:
        tag, message = _varint(message)
        field, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, message = _varint(message)
        elif wire_type == _LENGTH_DELIMITED:
            size, message = _varint(message)
            if field == number:
                yield message[:size]
            message = message[size:]
        else:
            message = message[_FIXED_SIZES[wire_type] :]


def _varint(data: memoryview) -> tuple[int, memoryview]:
    size = next(index for index, byte in enumerate(data) if byte < 0x80) + 1
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(data[:size])), data[size:]
