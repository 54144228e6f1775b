"""The INT8 plan, and the grids that activations and weights are rounded to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np
from onnx import ModelProto, NodeProto

from ..fp16 import plan_fp16
from ..graph import Array, Network
from ..plan import Plan
from ..statistics import Statistics
from .placement import (
    output_axis,
    quantisable_layers,
    readers_past_activation,
    residual_add,
    skip_input,
)
from .ranges import LEVELS, Method, choose_range

# TensorRT rejects a scale of 0, as a dead channel would have. FP16 can hold this one's reciprocal.
SMALLEST_SCALE = 2.0**-15


def plan_int8(model: ModelProto, statistics: Statistics, method: Method = "mse") -> Plan:
    """The fastest plan: `plan_fp16`, with every layer that is safe and worthwhile in INT8."""
    plan = plan_fp16(model, statistics)
    network = Network(model)
    scale = cache(lambda tensor: activation_scale(statistics, tensor, method))
    int8 = {
        name: {tensor: scale(tensor) for tensor in tensors}
        for name, tensors in quantisable_layers(network).items()
        if name not in plan.fp32
    }
    return without_broken_residuals(network, msgspec.structs.replace(plan, int8=int8))


def without_broken_residuals(network: Network, plan: Plan) -> Plan:
    """Give up the layers whose Add is held in FP32 between them and the next INT8 layer."""
    return plan.with_fp16(
        name
        for name in plan.int8
        if (add := residual_add(network, network.nodes[name])) is not None
        and add.name in plan.fp32
        and any(
            node.name in plan.int8 or node.op_type == "Add"
            for node in readers_past_activation(network, add)
        )
    )


def activation_scale(statistics: Statistics, tensor: str, method: Method) -> float:
    limit = choose_range(statistics.histograms[tensor], statistics.peaks[tensor], method)
    return float(scales_for(np.array(limit)))


def scales_for(limits: Array) -> Array:
    """Scales that cover the limits and are exact in FP16, so that all dialects share one grid."""
    wanted = np.maximum(limits / LEVELS, SMALLEST_SCALE).astype(np.float32)
    nearest = wanted.astype(np.float16)
    covering = np.where(nearest < wanted, np.nextafter(nearest, np.float16(np.inf)), nearest)
    return covering.astype(np.float32)


@dataclass(frozen=True)
class QuantisedWeights:
    """`values` are whole multiples of `scales`, which has one entry for each index of `axis`."""

    values: Array
    scales: Array
    axis: int


def quantise_weights(layer: NodeProto, weights: Array) -> QuantisedWeights:
    axis = output_axis(layer)
    others = tuple(index for index in range(weights.ndim) if index != axis)
    scales = scales_for(np.abs(weights).max(others, keepdims=True))
    return QuantisedWeights(np.rint(weights / scales) * scales, scales.ravel(), axis)


def fused_adds(network: Network, plan: Plan) -> dict[str, NodeProto]:
    """Each Add that has its skip input quantised, with the INT8 layer that it is fused into."""
    adds = {}
    # Of two INT8 convolutions that meet in an Add, the later takes it and the other is the skip.
    for layer in (node for node in network if node.name in plan.int8):
        add = residual_add(network, layer)
        if add is not None and add.name not in plan.fp32:
            adds[add.name] = layer
    return adds


def quantised_inputs(network: Network, plan: Plan) -> dict[tuple[str, str], float]:
    """The scale of each activation that a node reads through Q/DQ, by node and tensor name."""
    edges = {}
    for name, scales in plan.int8.items():
        tensor = network.nodes[name].input[0]
        edges[name, tensor] = scales[tensor]
    for add, layer in fused_adds(network, plan).items():
        skip = skip_input(layer, network.nodes[add])
        edges[add, skip] = plan.int8[layer.name][skip]
    return edges
