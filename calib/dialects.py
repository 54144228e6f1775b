"""Writes a plan into a graph, in the form that each backend takes."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from ..engines.protocol import Dialect
from .fp16 import stays_float32
from .graph import Array, Network, Writer, attribute, opset
from .int8.planning import quantise_weights, quantised_inputs
from .int8.unsigned import shifted_biases, unsigned_steps
from .plan import Plan

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
FP16_SCALES_OPSET = 19


class Realised(NamedTuple):
    model: ModelProto
    # The nodes that a builder must pin to FP32. A strongly typed graph needs none.
    fp32_layers: tuple[str, ...]


def realise(
    model: ModelProto, plan: Plan, dialect: Dialect, half_io: Collection[str] = ()
) -> Realised:
    """The graph for one dialect. Inputs and outputs in `half_io` become FP16 in "tensorrt" only."""
    network = Network(model)
    if unknown := (plan.int8.keys() | plan.fp32.keys()) - network.nodes.keys():
        raise ValueError(f"The plan is for another graph: there is no node {min(unknown)!r}.")
    if dialect != "tensorrt":
        held = (node for node in network if node.name in plan.fp32)
        pinned = (node.name for node in held if network.activations([*node.input, *node.output]))
        return Realised(_Lowering(network, plan, FLOAT, ()).write(), tuple(pinned))
    ends = network.activations([*(item.name for item in network.inputs), *network.outputs])
    if unfit := set(half_io) - (set(ends) - set(plan.wide_io)):
        raise ValueError(f"{min(unfit)!r} is not a float input or output that FP16 can hold.")
    return Realised(_Lowering(network, plan, HALF, half_io).write(), ())


class _Lowering:
    """Copies a network with its Q/DQ pairs, casting each tensor at most once."""

    def __init__(self, network: Network, plan: Plan, low: int, half_io: Collection[str]) -> None:
        self.network, self.plan, self.low, self.half_io = network, plan, low, half_io
        self.writer = Writer(network)
        self.needs_new_opset = bool(plan.int8) and low == HALF
        self.scales = quantised_inputs(network, plan)
        self.unsigned = unsigned_steps(network, plan)
        self.biases = shifted_biases(network, self.unsigned)
        self.pairs: dict[tuple[str, float], str] = {}
        # For each float tensor, its name in each type that it exists in. The first is the original.
        self.forms = {
            name: {self._io_type(name): name}
            for name in network.activations(item.name for item in network.inputs)
        }

    def write(self) -> ModelProto:
        for node in self.network:
            self._lower(node)
        model = self.writer.finish()
        for item in (*model.graph.input, *model.graph.output):
            if item.name in self.half_io:
                item.type.tensor_type.elem_type = HALF
        if self.needs_new_opset and opset(model) < FP16_SCALES_OPSET:
            model.ir_version = max(model.ir_version, 9)
            for item in model.opset_import:
                if item.domain in ("", "ai.onnx"):
                    item.version = FP16_SCALES_OPSET
        return model

    def _io_type(self, tensor: str) -> int:
        return HALF if tensor in self.half_io else FLOAT

    def _lower(self, node: NodeProto) -> None:
        kind = FLOAT if node.name in self.plan.fp32 else self.low
        if node.output[0] in self.unsigned:
            # The quantiser that follows does this rectifier's work.
            self.forms[node.output[0]] = self.forms[node.input[0]]
            return
        if node.name in self.biases:
            inputs = [self._input(node, index, kind) for index in (0, 1)]
            bias = self._low(self.biases[node.name])
            inputs.append(self.writer.constant(f"{node.name}/bias", bias))
        else:
            inputs = [self._input(node, index, kind) for index in range(len(node.input))]
        twin = self.writer.copy(node, inputs)
        if node.op_type == "Cast" and attribute(node, "to") == FLOAT:
            next(item for item in twin.attribute if item.name == "to").i = kind
        if self.needs_new_opset and opset(self.network.model) < 18:
            self._upgrade(twin)
        for index, name in enumerate(node.output):
            if not self.network.is_float(name):
                continue
            self.forms[name] = {kind: name}
            wanted = self._io_type(name)
            if name in self.network.outputs and wanted != kind:
                inner = twin.output[index] = self.writer.fresh(f"{name}/uncast")
                cast_name = self.writer.fresh(f"{name}/cast")
                self.writer.nodes.append(
                    helper.make_node("Cast", [inner], [name], cast_name, to=wanted)
                )
                self.forms[name] = {kind: inner, wanted: name}

    def _input(self, node: NodeProto, index: int, kind: int) -> str:
        tensor: str = node.input[index]
        if not self.network.is_float(tensor):
            return tensor
        if node.name in self.plan.int8 and index == 1:
            weights = quantise_weights(node, self.network.array(tensor))
            stored = self.writer.constant(f"{node.name}/weights", self._low(weights.values))
            return self._pair(stored, weights.scales, axis=weights.axis)
        if scale := self.scales.get((node.name, tensor)):
            if (tensor, scale) not in self.pairs:
                source, step = self._as(tensor, self.low), self.unsigned.get(tensor, scale)
                self.pairs[tensor, scale] = self._pair(source, np.array(step))
            return self.pairs[tensor, scale]
        if node.op_type == "Shape" and tensor in self.forms:
            return next(iter(self.forms[tensor].values()))
        if kind == HALF and stays_float32(self.network, node, index):
            kind = FLOAT
        return self._as(tensor, kind)

    def _as(self, tensor: str, kind: int) -> str:
        forms = self.forms.setdefault(tensor, {FLOAT: tensor})
        if kind not in forms:
            name = f"{tensor}/{'fp16' if kind == HALF else 'fp32'}"
            if tensor in self.network.constants:
                forms[kind] = self.writer.constant(name, self._low(self.network.array(tensor)))
            else:
                forms[kind] = self.writer.add("Cast", [*forms.values()], name, to=kind)
        return forms[kind]

    def _low(self, values: Array) -> Array:
        return values.astype(helper.tensor_dtype_to_np_dtype(self.low))

    def _pair(self, tensor: str, scales: Array, **axis: int) -> str:
        # TensorRT 8 needs the zero point to be present, and fails on one that pairs share.
        grid = [
            self.writer.constant(f"{tensor}/scale", self._low(scales)),
            self.writer.constant(f"{tensor}/zero", np.zeros(scales.shape, np.int8)),
        ]
        levels = self.writer.add("QuantizeLinear", [tensor, *grid], f"{tensor}/q", **axis)
        return self.writer.add("DequantizeLinear", [levels, *grid], f"{tensor}/dq", **axis)

    def _upgrade(self, node: NodeProto) -> None:
        """The two changes of opsets 18 and 19 that an opset 17 node does not survive."""
        if node.op_type.startswith("Reduce") and (axes := attribute(node, "axes")):
            node.input.append(self.writer.constant(f"{node.name}/axes", np.array(axes, np.int64)))
            node.attribute.remove(next(item for item in node.attribute if item.name == "axes"))
        elif node.op_type == "Split" and not any(node.input[1:]):
            node.attribute.append(helper.make_attribute("num_outputs", len(node.output)))
