"""Decides which nodes must stay in FP32, from the graph's structure and the calibration run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from math import prod

import numpy as np
from onnx import ModelProto, NodeProto, defs

from .graph import MOVES, PRODUCTS, Network, opset, reach, reads, subgraphs
from .plan import Plan
from .statistics import Statistics

# Other footage may give values this many times larger or smaller than the samples did.
_HEADROOM = 16
_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
SAFE_PEAK = _LARGEST / _HEADROOM

_NORMS = {"InstanceNormalization", "LayerNormalization", "LpNormalization", "ReduceL2"}
_MEANS = {"AveragePool", "GlobalAveragePool", "ReduceMean"}
_DIVISIONS = {"Div", "Log", "Reciprocal"}
_COUNTING = {"ArgMax", "ArgMin", "NonZero", "Shape", "Size"}
_SUMS = {"ReduceSum", *_MEANS}
# What may stand between a sum of squares, or an epsilon, and the division by it.
_DIVISOR_STEPS = {"Add", "Clip", "Max", "Pow", "Sqrt", "Mul", *MOVES}


def plan_fp16(model: ModelProto, statistics: Statistics, half_io: Collection[str] = ()) -> Plan:
    """FP16 wherever it is safe.

    `half_io` names outputs that are features for another graph and not results, so that the nodes
    which lead to them are not taken for decoding.
    """
    network = Network(model)
    ends = network.activations([*(item.name for item in network.inputs), *network.outputs])
    tensors = network.activations([*ends, *network.producer])
    if missing := [name for name in tensors if name not in statistics.peaks]:
        raise ValueError(f"The statistics are of another graph: they lack {missing[0]!r}.")
    held: dict[str, str] = {}
    for reason, nodes in (
        ("has no FP16 form", (n.name for n in network if not _has_fp16_form(network, n))),
        ("attention scores", _attention_scores(network)),
        ("norm", _norms(network)),
        ("values outside FP16's safe range", out_of_range(network, statistics)),
        ("sum outside FP16's safe range", _large_sums(network, statistics)),
        ("constant outside FP16's range", _extreme_constants(network)),
        ("arithmetic on shapes or indices", _index_arithmetic(network)),
        ("decoding", _decoding(network, half_io)),
    ):
        held = dict.fromkeys(sorted(nodes), reason) | held
    plan = Plan(fp32=held, wide_io=tuple(name for name in ends if not _fits(statistics, name)))
    return without_islands(network, plan)


def without_islands(network: Network, plan: Plan) -> Plan:
    """Also hold the light nodes that would be cast down to FP16 only to be cast up again."""

    def is_half(node: NodeProto) -> bool:
        return node.name not in plan.fp32 and bool(network.activations(node.output))

    def neighbours(node: NodeProto) -> list[NodeProto]:
        return [*network.before(node), *network.after(node)]

    islands: list[str] = []
    seen: set[str] = set()
    for start in filter(is_half, network):
        if start.name in seen:
            continue
        group = reach([start], neighbours, is_half).values()
        seen.update(node.name for node in group)
        follows = any(n.name in plan.fp32 for node in group for n in network.before(node))
        precedes = any(n.name in plan.fp32 for node in group for n in network.after(node))
        is_output = any(name in network.outputs for node in group for name in node.output)
        if (follows or (precedes and not is_output)) and not any(map(network.is_weighted, group)):
            islands += [node.name for node in group]
    return plan.with_fp32(islands, "between FP32 nodes")


def stays_float32(network: Network, node: NodeProto, index: int) -> bool:
    """Whether an input is FP32 even on an FP16 node, as Resize's scales are."""
    if node.op_type == "Resize":
        return index > 0
    accepted, _ = _half_types(node.op_type, opset(network.model))
    return not accepted[min(index, len(accepted) - 1)]


@cache
def _half_types(op_type: str, version: int) -> tuple[list[bool], bool]:
    """Which inputs of an operator may be FP16, and whether an output may."""
    schema = defs.get_schema(op_type, version)
    inputs = ["tensor(float16)" in item.types for item in schema.inputs]
    return inputs, any("tensor(float16)" in item.types for item in schema.outputs)


def _has_fp16_form(network: Network, node: NodeProto) -> bool:
    if node.domain not in ("", "ai.onnx") or subgraphs(node):
        return False
    if any(not network.types.get(name) for name in (*node.input, *node.output) if name):
        return False
    # A subgraph reads the tensors around it by name, so they must keep their type.
    if any(subgraphs(reader) for reader in network.after(node)):
        return False
    if node.op_type == "Cast" or not network.activations(node.output):
        return True
    _, has_half_output = _half_types(node.op_type, opset(network.model))
    return has_half_output and any(map(network.is_float, node.input))


def _fits(statistics: Statistics, tensor: str) -> bool:
    peak, floor = statistics.peaks[tensor], statistics.floors.get(tensor, np.inf)
    smallest = _SMALLEST_NORMAL * _HEADROOM
    return (peak == 0 or smallest <= peak <= SAFE_PEAK) and floor >= smallest


def out_of_range(network: Network, statistics: Statistics) -> Iterator[str]:
    """The nodes that make or read a tensor which is too large or too small for FP16."""
    for tensor in (name for name in statistics.peaks if not _fits(statistics, name)):
        yield from (node.name for node in network.readers(tensor))
        if tensor in network.producer:
            yield network.producer[tensor].name


def _between(
    network: Network,
    starts: Iterable[NodeProto],
    passable: Callable[[NodeProto], bool],
    ends: Collection[str],
) -> dict[str, NodeProto]:
    """The nodes on every path from a start, over passable nodes, to an operator among `ends`."""
    ahead = reach(
        starts,
        lambda node: [] if node.op_type in ends else network.after(node),
        lambda node: node.op_type in ends or passable(node),
    )
    arrivals = [node for node in ahead.values() if node.op_type in ends]
    return reach(arrivals, network.before, lambda node: node.name in ahead)


def _attention_scores(network: Network) -> Iterable[str]:
    """Products of two activations grow with the square of the input, and softmax amplifies that."""
    products = [n for n in network if n.op_type in PRODUCTS and not network.is_weighted(n)]
    return _between(
        network,
        products,
        lambda node: node.op_type not in PRODUCTS and not network.is_weighted(node),
        {"Softmax", "LogSoftmax", "Tanh"},
    )


def _norms(network: Network) -> Iterable[str]:
    """From a square, through its sum and root, to the division by the result."""
    squares = [
        node
        for node in network
        if node.op_type == "Pow" or (node.op_type == "Mul" and node.input[0] == node.input[1])
    ]
    summed = _between(network, squares, lambda node: node.op_type in MOVES, _SUMS)
    sums = [node for node in summed.values() if node.op_type in _SUMS]
    sums += [node for node in network if node.op_type in ("ReduceL2", "ReduceSumSquare")]
    whole = [node.name for node in network if node.op_type in _NORMS]
    return {*summed, *whole, *_up_to_division(network, sums, {"Sqrt"})}


def _up_to_division(
    network: Network, starts: list[NodeProto], also: Collection[str] = ()
) -> set[str]:
    """The starts, and the steps from them to a division or to an operator in `also`."""

    def is_step(node: NodeProto) -> bool:
        return node.op_type in _DIVISOR_STEPS

    return {
        *(node.name for node in starts),
        *_between(network, starts, is_step, _DIVISIONS),
        *_between(network, starts, is_step, also),
    }


def _large_sums(network: Network, statistics: Statistics) -> Iterator[str]:
    """A mean may be a sum in FP16, divided afterwards."""
    for node in network:
        if node.op_type in _MEANS and network.is_float(node.output[0]):
            size_in, size_out = (
                abs(prod(network.shapes.get(name, ()))) for name in (node.input[0], node.output[0])
            )
            if statistics.peaks[node.output[0]] * size_in > SAFE_PEAK * size_out:
                yield node.name


def _extreme_constants(network: Network) -> Iterable[str]:
    large, tiny = [], []
    for node in network:
        for index, name in enumerate(node.input):
            if name not in network.constants or not network.is_float(name):
                continue
            values = network.array(name)
            if not values.size or (node.op_type == "Resize" and index):
                continue
            is_divisor = node.op_type == "Div" and index == 1
            is_variance = node.op_type == "BatchNormalization" and index == 4
            is_bias = network.is_weighted(node) and index == 2
            peak = max(float(values.max()), -float(values.min()))
            least = float(np.abs(values).min()) if is_divisor or is_variance else peak
            if peak > _LARGEST and np.isfinite(values).any():
                large.append(node.name)
            elif (is_variance or least > 0) and least < _SMALLEST_NORMAL and not is_bias:
                tiny.append(node)
    return {*large, *_up_to_division(network, tiny)}


def _index_arithmetic(network: Network) -> Iterator[str]:
    """Floats made from sizes and positions alone: FP16 counts only up to 2048."""
    signal = {item.name for item in network.inputs}
    for node in network:
        if node.op_type not in _COUNTING and signal.intersection(reads(node)):
            signal.update(node.output)
        elif network.activations(node.output) and node.op_type not in MOVES:
            yield node.name


def _decoding(network: Network, half_io: Collection[str]) -> Iterable[str]:
    """The arithmetic after the last weighted layers, and all that follows it.

    Moves that come before any arithmetic lose nothing in FP16, so they are left there.
    """
    weighted = [node for node in network if network.is_weighted(node)]
    if not weighted:
        return ()
    features = [network.producer[name] for name in half_io if name in network.producer]
    body = reach([*weighted, *features], network.before)
    arithmetic = [
        node
        for node in network
        if node.name not in body
        and node.op_type not in {*MOVES, "Shape"}
        and network.activations([*node.input, *node.output])
    ]
    return reach(arithmetic, network.after)
