"""Counts multiply-adds."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

import numpy as np
from onnx import ModelProto, NodeProto, helper

from .graph import CONVOLUTIONS, PRODUCTS, Network, Writer, attribute, run
from .plan import Plan

Shapes = Mapping[str, tuple[int, ...]]


def multiply_adds(model: ModelProto) -> int:
    """The multiply-adds of all convolutions and matrix products, with dynamic axes taken as 1."""
    return sum(layer_costs(Network(model)).values())


def int8_share(model: ModelProto, plan: Plan) -> float:
    """The share of the multiply-adds, from 0 to 1, that the plan does in INT8."""
    costs = layer_costs(Network(model))
    return sum(costs[name] for name in plan.int8) / max(sum(costs.values()), 1)


def layer_costs(network: Network) -> dict[str, int]:
    layers = [node for node in network if node.op_type in CONVOLUTIONS | PRODUCTS]
    tensors = {name for node in layers for name in (*node.input, *node.output) if name}
    unknown = {name for name in tensors if -1 in network.shapes.get(name, (-1,))}
    shapes = network.shapes | (_measure_shapes(network, unknown) if unknown else {})
    return {node.name: _cost(node, shapes) for node in layers}


def _measure_shapes(network: Network, tensors: set[str]) -> dict[str, tuple[int, ...]]:
    """Shape inference gives up on some computed Reshape targets; a run on zeros does not."""
    writer = Writer(network)
    probes = {
        name: writer.add("Shape", [name], f"{name}/shape")
        for name in writer.copy_all()
        if name in tensors
    }
    zeros = {
        item.name: np.zeros(
            network.shapes[item.name], helper.tensor_dtype_to_np_dtype(network.types[item.name])
        )
        for item in network.inputs
    }
    found = run(writer.finish(outputs=probes.values()), zeros)
    return {name: tuple(found[probe].tolist()) for name, probe in probes.items()}


def _cost(node: NodeProto, shapes: Shapes) -> int:
    first, outputs = shapes[node.input[0]], prod(shapes[node.output[0]])
    match node.op_type:
        case "Conv":
            return outputs * prod(shapes[node.input[1]][1:])
        case "ConvTranspose":
            return prod(first) * prod(shapes[node.input[1]][1:])
        case "Einsum":
            return outputs * _summed_length(node, shapes)
        case _:
            return outputs * first[0 if attribute(node, "transA") else -1]


def _summed_length(einsum: NodeProto, shapes: Shapes) -> int:
    operands, arrow, result = (
        attribute(einsum, "equation").decode().replace(" ", "").partition("->")
    )
    lengths: dict[str, int] = {}
    for term, name in zip(operands.split(","), einsum.input, strict=True):
        leading, _, trailing = term.partition("...")
        lengths.update(zip(leading, shapes[name], strict=False))
        lengths.update(zip(trailing[::-1], shapes[name][::-1], strict=False))
    kept = result if arrow else [axis for axis in lengths if operands.count(axis) == 1]
    return prod(length for axis, length in lengths.items() if axis not in kept)
