"""Measures the error that each layer adds on its own, in one session with a switch per layer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from ...common.progress import Progress
from ...engines.protocol import Precision
from ..cost import layer_costs
from ..graph import Array, Batch, Network, Runner, Writer, reach
from ..int8.planning import fused_adds
from ..plan import Plan
from ..simulation import Simulator

# Stands for NaN and infinity too, so that errors can be ranked, plotted and written as JSON.
WORST_ERROR = 1e6
# The ranking takes a run for each layer and sample, so a large network gets fewer samples.
_MULTIPLY_ADD_BUDGET = 5 * 10**11
_MOST_SAMPLES = 8


@dataclass(frozen=True)
class LayerSensitivity:
    layer: str
    # The precision that the error was measured in.
    tried: Precision
    # Noise power over signal power at the network's heads, with every other layer in FP32.
    error: float
    multiply_adds: int
    # The precision that the layer has in the final plan.
    precision: Precision


def layer_sensitivity(
    exact: Network, lowered: Network, plan: Plan, feeds: Iterable[Batch], progress: Progress
) -> list[LayerSensitivity]:
    """The error of each INT8 layer, or of each FP16 layer if the plan has no INT8.

    `lowered` has the nodes of `exact`, with the weights to use where the plan says INT8.
    """
    tried: Precision = "int8" if plan.int8 else "fp16"
    layers = _int8_layers(exact, plan) if plan.int8 else fp16_layers(exact, plan)
    if not layers:
        return []
    costs = layer_costs(exact)
    affordable = _MULTIPLY_ADD_BUDGET // max(len(layers) * sum(costs.values()), 1)
    samples = _spread(exact, feeds, min(max(affordable, 1), _MOST_SAMPLES))
    model, switches = _with_switches(exact, lowered, plan, layers)
    runner = Runner(model)
    del model
    off = dict.fromkeys(switches.values(), np.array(False))
    references = [runner({**feed, **off}) for feed in samples]
    found = []
    for layer, switch in switches.items():
        outputs = (runner({**feed, **off, switch: np.array(True)}) for feed in samples)
        error = float(np.mean(list(map(_noise_to_signal, references, outputs))))
        cost = sum(costs.get(name, 0) for name in layers[layer])
        found.append(LayerSensitivity(layer, tried, error, cost, tried))
        progress(f"ranking {tried.upper()} layers", len(found), len(layers))
    return found


def _int8_layers(network: Network, plan: Plan) -> dict[str, list[str]]:
    """Each INT8 layer's nodes: itself, and the Add whose skip input it has quantised."""
    layers = {name: [name] for name in network.nodes if name in plan.int8}
    for add, layer in fused_adds(network, plan).items():
        layers[layer.name].append(add)
    return layers


def fp16_layers(network: Network, plan: Plan) -> dict[str, list[str]]:
    """The nodes that are not FP32, each grouped with the nearest weighted layer before it."""
    layers: dict[str, list[str]] = {}
    leaders: dict[str, str] = {}
    order = {name: index for index, name in enumerate(network.nodes)}
    for node in network:
        if node.name in plan.fp32 or not network.activations([*node.input, *node.output]):
            continue
        earlier = [leaders[other.name] for other in network.before(node) if other.name in leaders]
        is_leader = network.is_weighted(node) or not earlier
        leaders[node.name] = node.name if is_leader else max(earlier, key=order.__getitem__)
        layers.setdefault(leaders[node.name], []).append(node.name)
    return layers


def _spread(network: Network, feeds: Iterable[Batch], count: int) -> list[Batch]:
    """Batches from all over `feeds`, with about `count` samples between them."""
    first = network.inputs[0].name
    kept: list[Batch] = []
    stride = 1
    for index, feed in enumerate(feeds):
        if index % stride == 0:
            kept.append({name: array.copy() for name, array in feed.items()})
        batch = max(prod(feed[first].shape) // abs(prod(network.shapes[first])), 1)
        if len(kept) > max(count // batch, 1):
            kept, stride = kept[::2], stride * 2
    return kept


def _heads(network: Network) -> list[str]:
    """The tensors to compare. Decoding is left out, as its argmax would make the error jump."""
    steps = [node for node in network if node.op_type in ("ArgMax", "ArgMin", "TopK")]
    jumpy = reach(steps, network.after)
    weighted = [node for node in network if network.is_weighted(node)]
    body = reach([earlier for node in weighted for earlier in network.before(node)], network.before)
    last = [node.output[0] for node in weighted if node.name not in body]
    smooth = [
        name
        for name in network.activations(network.outputs)
        if name in network.producer and network.producer[name].name not in jumpy
    ]
    return list(dict.fromkeys([*last, *smooth])) or network.outputs


def _noise_to_signal(reference: dict[str, Array], outputs: dict[str, Array]) -> float:
    ratios = []
    for name, expected in reference.items():
        if expected.shape != outputs[name].shape:
            return WORST_ERROR
        if expected.size:
            signal = expected.astype(np.float64)
            noise = np.square(outputs[name] - signal).mean()
            ratios.append(noise / (signal.var() or np.square(signal).mean() or 1))
    return float(np.fmin(np.mean(ratios), WORST_ERROR))


def _with_switches(
    exact: Network, lowered: Network, plan: Plan, layers: Mapping[str, Sequence[str]]
) -> tuple[ModelProto, dict[str, str]]:
    """A graph with a boolean input for each layer, which picks its exact or its lowered form."""
    writer = Writer(lowered)
    simulator = Simulator(writer, plan)
    switches = {layer: writer.fresh(f"{layer}/is_lowered") for layer in layers}
    switch_of = {name: switches[layer] for layer, names in layers.items() for name in names}

    def branch(node: NodeProto, nodes: Iterable[NodeProto]) -> GraphProto:
        inner = {name: writer.fresh(f"{name}/branch") for name in node.output if name}
        graph = helper.make_graph(
            list(nodes), node.name, [], [ValueInfoProto(name=name) for name in inner.values()]
        )
        for step in graph.node:
            step.output[:] = [inner.get(name, name) for name in step.output]
        return graph

    for node in exact:
        start = len(writer.nodes)
        original = writer.copy(node)
        for index, name in enumerate(node.input):
            if name in exact.constants and name not in lowered.nodes[node.name].input:
                original.input[index] = writer.constant(f"{name}/exact", exact.array(name))
        if node.name in switch_of:
            simulator.forget()
            simulator.lower(lowered.nodes[node.name])
            choice = helper.make_node(
                "If",
                [switch_of[node.name]],
                [name for name in node.output if name],
                node.name,
                then_branch=branch(node, writer.nodes[start + 1 :]),
                else_branch=branch(node, [original]),
            )
            writer.nodes[start:] = [choice]
    inputs = [helper.make_tensor_value_info(n, TensorProto.BOOL, []) for n in switches.values()]
    return writer.finish(inputs, _heads(exact)), switches
