"""Gives rectified tensors all 256 levels, although TensorRT has only signed INT8.

After a ReLU half of the signed levels go unused. Lowering the tensor by 128 steps, in the bias of
the convolution that makes it, brings them into use. The quantiser's own saturation at -128 then
does the ReLU's work, and the biases of the readers add the offset back.
"""

from __future__ import annotations

import numpy as np
from onnx import NodeProto

from ..fp16 import SAFE_PEAK
from ..graph import Array, Network, attribute
from ..plan import Plan
from .planning import SMALLEST_SCALE, quantise_weights

OFFSET_LEVELS = 128


def unsigned_steps(network: Network, plan: Plan) -> dict[str, float]:
    """The tensors that can be quantised from 0 to 255, each with the size of a step."""
    steps = {}
    for node in network:
        ceiling, tensor = rectifier_ceiling(network, node), node.output[0]
        readers = network.readers(tensor)
        if ceiling is None or not readers or tensor in network.outputs:
            continue
        source = network.producer.get(node.input[0])
        if source is None or network.only_reader(node.input[0]) is None:
            continue
        if not all(has_plain_weights(network, layer) for layer in (source, *readers)):
            continue
        if source.name in plan.fp32 or node.name in plan.fp32:
            continue
        # Padding would stand for the middle of the range instead of for 0.
        if any(layer.name not in plan.int8 or _is_padded(layer) for layer in readers):
            continue
        step = min(plan.int8[layer.name][tensor] for layer in readers) / 2
        step = float(np.float16(min(step, ceiling / 255)))
        if step >= SMALLEST_SCALE and all(
            np.abs(_offset_gain(network, layer, step)).max() < SAFE_PEAK for layer in readers
        ):
            steps[tensor] = step
    return steps


def shifted_biases(network: Network, steps: dict[str, float]) -> dict[str, Array]:
    """The new bias of each convolution that makes or reads an unsigned tensor."""
    biases: dict[str, Array] = {}

    def shift(layer: NodeProto, amount: Array | float) -> None:
        biases[layer.name] = biases.get(layer.name, bias_of(network, layer)) + amount

    for tensor, step in steps.items():
        shift(network.producer[network.producer[tensor].input[0]], -OFFSET_LEVELS * step)
        for layer in network.readers(tensor):
            shift(layer, _offset_gain(network, layer, step))
    return biases


def rectifier_ceiling(network: Network, node: NodeProto) -> float | None:
    """Infinity for a ReLU, 6 for a ReLU6, and None for a node that is no rectifier."""
    if node.op_type == "Relu":
        return np.inf
    if node.op_type != "Clip" or any(n and n not in network.constants for n in node.input[1:]):
        return None
    low, high = (network.array(n).item() if n else None for n in (*node.input, "", "")[1:3])
    return None if low != 0 else np.inf if high is None else float(high)


def has_plain_weights(network: Network, node: NodeProto) -> bool:
    return node.op_type == "Conv" and all(n in network.constants for n in node.input[1:] if n)


def bias_of(network: Network, convolution: NodeProto) -> Array:
    if any(convolution.input[2:]):
        return network.array(convolution.input[2])
    return np.zeros(network.shapes[convolution.input[1]][0], np.float32)


def _is_padded(layer: NodeProto) -> bool:
    return any(attribute(layer, "pads", ())) or b"SAME" in attribute(layer, "auto_pad", b"")


def _offset_gain(network: Network, layer: NodeProto, step: float) -> Array:
    weights = quantise_weights(layer, network.array(layer.input[1])).values
    gain: Array = weights.reshape(len(weights), -1).sum(1) * np.float32(OFFSET_LEVELS * step)
    return gain
