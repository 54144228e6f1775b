"""Evens out the ranges of a tensor's channels, which must share one INT8 scale.

A weak channel is amplified in the weights that make it and attenuated in those that read it, as in
Nagel et al., "Data-Free Quantization" (2019), but from measured ranges. No node is added.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto, NodeProto

from ..graph import Array, Batch, Network, Runner, Writer, attribute
from ..plan import Plan
from .unsigned import bias_of, has_plain_weights, rectifier_ceiling

# How much of the gap to the strongest channel is closed, on a log scale. What is left is headroom
# for other footage, and spares the readers' weights, which pay for what the input gains.
_STRENGTH = 0.75
_LARGEST_GAP = 64
# Operators for which scaling a channel of the input scales that channel of the output.
_PROPORTIONAL = {"AveragePool", "Identity", "LeakyRelu", "MaxPool", "Resize"}


@dataclass
class _Span:
    """Tensors whose channels can only be scaled together, and the convolutions at either end."""

    tensors: list[str]
    makers: dict[str, NodeProto] = field(default_factory=dict)
    readers: dict[str, NodeProto] = field(default_factory=dict)


def equalise(model: ModelProto, plan: Plan, feeds: Iterable[Batch]) -> ModelProto:
    """A model with the same nodes and outputs, whose INT8 layers read better balanced tensors.

    A ReLU6 keeps its ceiling, so a channel that stayed far below it in `feeds` meets it earlier.
    """
    network = Network(model)
    spans = list(_spans(network, plan))
    if not spans:
        return model
    peaks = _channel_peaks(network, {name for span in spans for name in span.tensors}, feeds)
    changed: dict[str, tuple[Array, Array]] = {}

    def parameters(layer: NodeProto) -> tuple[Array, Array]:
        return changed.get(layer.name) or (network.array(layer.input[1]), bias_of(network, layer))

    for span in spans:
        gains = _gains(network, span, peaks)
        for layer in span.makers.values():
            weights, bias = parameters(layer)
            changed[layer.name] = (weights.T * gains).T, bias * gains
        for layer in span.readers.values():
            weights, bias = parameters(layer)
            groups = attribute(layer, "group", 1)
            grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
            divided = grouped / gains.reshape(groups, 1, -1, 1)
            changed[layer.name] = divided.reshape(weights.shape), bias
    return network.with_parameters(changed)


def _spans(network: Network, plan: Plan) -> Iterator[_Span]:
    seen: set[str] = set()
    for name in plan.int8:
        start = network.nodes[name].input[0]
        if start not in seen and (span := _span_of(network, start)):
            seen.update(span.tensors)
            if not plan.fp32.keys() & {*span.makers, *span.readers}:
                yield span


def _span_of(network: Network, start: str) -> _Span | None:
    span = _Span([start])
    for tensor in span.tensors:
        maker = network.producer.get(tensor)
        if maker is None or tensor in network.outputs:
            return None
        for node in (maker, *network.readers(tensor)):
            if has_plain_weights(network, node):
                (span.makers if node is maker else span.readers)[node.name] = node
            elif _is_proportional(network, node):
                inputs = node.input if node.op_type == "Add" else node.input[:1]
                span.tensors += [n for n in (*inputs, node.output[0]) if n not in span.tensors]
            elif node.op_type != "Shape":
                return None
    channels = {network.shapes.get(name, ())[1:2] for name in span.tensors}
    return span if len(channels) == 1 and channels != {()} else None


def _is_proportional(network: Network, node: NodeProto) -> bool:
    if node.op_type == "Add":
        return len({len(network.shapes.get(name, ())) for name in node.input}) == 1
    return node.op_type in _PROPORTIONAL or rectifier_ceiling(network, node) is not None


def _channel_peaks(network: Network, tensors: set[str], feeds: Iterable[Batch]) -> dict[str, Array]:
    writer = Writer(network)
    planes = writer.constant("planes", np.array([0, 0, -1]))
    probes = {}
    for name in writer.copy_all():
        if name in tensors:
            sizes = writer.add("Abs", [name], f"{name}/abs")
            rows = writer.add("Reshape", [sizes, planes], f"{name}/planes")
            probes[writer.add("ReduceMax", [rows], f"{name}/peaks", axes=[2], keepdims=0)] = name
    runner = Runner(writer.finish(outputs=probes))
    peaks: dict[str, Array] = {}
    for feed in feeds:
        for probe, values in runner(feed).items():
            peaks[probes[probe]] = np.maximum(values.max(0), peaks.get(probes[probe], 0))
    return peaks


def _gains(network: Network, span: _Span, peaks: dict[str, Array]) -> Array:
    """At least 1 for each channel, and never so much that the peak of a tensor grows."""
    ends = [layer.input[0] for layer in span.readers.values()]
    ends += [name for name in span.tensors if network.producer[name].op_type == "Clip"]
    shares = np.max([peaks[name] / max(peaks[name].max(), 1e-30) for name in ends], axis=0)
    gains = np.maximum(shares, 1 / _LARGEST_GAP) ** -_STRENGTH
    # Nothing is known of a channel that never fired.
    return np.where(shares > 0, gains, 1).astype(np.float32)
