"""Checks a graph against TensorRT's Q/DQ rules, many of which TensorRT-RTX does not enforce."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from ..engines.protocol import Dialect
from .dialects import FP16_SCALES_OPSET
from .graph import CONVOLUTIONS, Network, attribute, opset
from .int8.placement import (
    feeds_silu,
    is_depthwise,
    output_axis,
    readers_past_activation,
    residual_add,
)

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_NEWEST_TENSORRT8_OPSET = 17

Findings = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Problem:
    rule: str
    node: str
    message: str

    def __str__(self) -> str:
        return f"{self.node}: {self.message} [{self.rule}]"


def lint(model: ModelProto, dialect: Dialect) -> list[Problem]:
    """What would fail to build, or run slowly, on a Jetson. "onnxruntime" is "tensorrt8" here."""
    network = Network(model)
    is_typed = dialect == "tensorrt"
    problems = []
    if not is_typed and opset(model) > _NEWEST_TENSORRT8_OPSET:
        message = f"TensorRT 8 reads opset {_NEWEST_TENSORRT8_OPSET} at most, not {opset(model)}"
        problems.append(Problem("opset", model.graph.name, message))
    for node in network:
        if node.op_type in (_Q, _DQ):
            findings = [*_check_grid(network, node, is_typed), *_check_pairing(network, node)]
        elif node.op_type in CONVOLUTIONS | {"MatMul", "Gemm"}:
            findings = [*_check_layer(network, node, is_typed)]
        else:
            findings = [*_check_bytes(network, node)]
        problems += [Problem(rule, node.name, message) for rule, message in findings]
    return problems if is_typed else [*problems, *_shared_zero_points(network)]


def _check_bytes(network: Network, node: NodeProto) -> Findings:
    for name in node.input:
        is_input = name not in network.producer and node.op_type == "Cast"
        if network.types.get(name) == TensorProto.UINT8 and not is_input:
            yield (
                "uint8",
                "uint8 is only for a graph's outputs, and for inputs that are cast at once",
            )


def _dequantiser(network: Network, tensor: str) -> NodeProto | None:
    node = network.producer.get(tensor)
    return node if node is not None and node.op_type == _DQ else None


def _is_weight(network: Network, node: NodeProto) -> bool:
    source = network.producer.get(node.input[0])
    origin = source if source is not None and source.op_type == _Q else node
    return origin.input[0] in network.constants


def _check_grid(network: Network, node: NodeProto, is_typed: bool) -> Findings:
    tensor, scale, zero = (*node.input, "")[:3]
    if any(name and name not in network.constants for name in (scale, zero)):
        yield "constant-grid", "the scale and the zero point must be initialisers"
        return
    scales = network.array(scale)
    if not (np.isfinite(scales) & (scales > 0)).all():
        yield "positive-scale", "every scale must be finite and above 0"
    if scales.size > 1 and not _is_weight(network, node):
        yield "activation-scale", f"an activation takes one scale, not {scales.size}"
    if not zero:
        yield "zero-point", "the zero point is missing, which TensorRT 8 rejects and means UINT8"
    elif network.array(zero).any():
        yield "zero-point", "the zero point must be 0"
    if zero and network.types[zero] == TensorProto.UINT8:
        yield "signed", "values must be INT8, not UINT8"
    if not is_typed and scales.dtype != np.float32:
        yield "scale-type", f"TensorRT 8 takes FP32 scales, not {scales.dtype}"
    if is_typed and node.op_type == _Q and network.types.get(tensor) != network.types[scale]:
        yield "scale-type", "the scale must have the type of the tensor"
    if scales.dtype == np.float16 and opset(network.model) < FP16_SCALES_OPSET:
        yield "opset", f"FP16 scales need opset {FP16_SCALES_OPSET}"


def _check_pairing(network: Network, node: NodeProto) -> Findings:
    source = network.producer.get(node.input[0])
    if node.op_type == _Q:
        if any(reader.op_type != _DQ for reader in network.after(node)):
            yield "pair", "only DequantizeLinear may read quantised values"
    elif source is not None and source.op_type == _Q:
        scales = [step.input[1] for step in (source, node) if step.input[1] in network.constants]
        if len(scales) == 2 and not np.array_equal(
            network.array(scales[0]), network.array(scales[1])
        ):
            yield "pair", f"its scale differs from that of {source.name}"


def _check_layer(network: Network, layer: NodeProto, is_typed: bool) -> Findings:
    data, weights, bias = (_dequantiser(network, name) for name in (*layer.input, "")[:3])
    if bias is not None:
        yield "float-bias", "the bias must stay in floating point"
    if (data is None) != (weights is None):
        yield "both-inputs", "only one of its two operands is quantised, so it will not run in INT8"
    if weights is None or not _is_weight(network, weights):
        return
    shape = network.shapes[weights.input[0]]
    axis = len(shape) - 1 if layer.op_type == "MatMul" else output_axis(layer)
    is_per_channel = network.shapes.get(weights.input[1], ()) not in ((), (1,))
    if is_per_channel and attribute(weights, "axis", 1) % len(shape) != axis:
        yield "weight-axis", f"weight scales must run along the output channels, axis {axis}"
    groups = attribute(layer, "group", 1)
    if is_depthwise(layer, shape) and len(shape) <= 4:
        if not is_typed and feeds_silu(network, layer):
            yield "depthwise-silu", "TensorRT 8 has no INT8 kernel for depthwise + SiLU"
    elif groups > 1 and (shape[0] // groups % 4 or shape[1] % 4):
        yield "group-width", "each group needs a multiple of 4 channels, in and out"
    if len(shape) > 4 and groups == 1 and shape[1 - axis] < 4:
        yield "narrow-conv3d", "an INT8 Conv3D on under 4 channels may fail to build"
    yield from _check_residual(network, layer)


def _check_residual(network: Network, layer: NodeProto) -> Findings:
    """Only an Add whose result is quantised again must fuse for the block to stay in INT8."""
    add = residual_add(network, layer)
    if add is not None:
        is_requantised = any(n.op_type == _Q for n in readers_past_activation(network, add))
        if is_requantised and not any(_dequantiser(network, name) for name in add.input):
            yield "residual", f"the skip input of {add.name} needs Q/DQ for the Add to fuse"


def _shared_zero_points(network: Network) -> Iterator[Problem]:
    users = defaultdict(list)
    for node in network:
        if node.op_type == _Q and any(node.input[2:]):
            users[node.input[2]].append(node.name)
    for zero, (first, *others) in users.items():
        for name in others:
            yield Problem("shared-zero-point", name, f"it shares {zero!r} with {first}")
