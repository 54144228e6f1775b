"""Graphs that show, in FP32 arithmetic on a CPU, what a plan does to the numbers."""

from __future__ import annotations

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from .fp16 import stays_float32
from .graph import MOVES, Array, Network, Writer
from .int8.planning import quantise_weights, quantised_inputs
from .int8.unsigned import unsigned_steps
from .plan import Plan


def simulate(model: ModelProto, plan: Plan) -> ModelProto:
    """A graph with the model's inputs and outputs, and the plan's rounding and overflow.

    Every FP16 tensor is rounded, even where TensorRT would fuse it away. Sums inside a node are
    exact, so `plan_fp16` has to foresee their overflow.
    """
    network = Network(model)
    simulator = Simulator(Writer(network), plan)
    for node in network:
        simulator.lower(node)
    return simulator.writer.finish()


class Simulator:
    """Writes nodes with the rounding of their inputs, weights and outputs."""

    def __init__(self, writer: Writer, plan: Plan) -> None:
        self.writer, self.network, self.plan = writer, writer.network, plan
        self._scales = quantised_inputs(self.network, plan)
        self._unsigned = unsigned_steps(self.network, plan)
        self._halves: dict[str, str] = {}
        self._quantised: dict[tuple[str, float], str] = {}

    def forget(self) -> None:
        """Make the next node round its own inputs, not share what earlier nodes have rounded."""
        self._halves.clear()
        self._quantised.clear()

    def lower(self, node: NodeProto) -> None:
        if node.name in self.plan.fp32 or node.op_type == "Shape":
            self.writer.copy(node)
            return
        twin = self.writer.copy(node, [self._input(node, i) for i in range(len(node.input))])
        for index, name in enumerate(node.output):
            if not self.network.is_float(name):
                continue
            self._halves[name] = name
            if node.op_type not in MOVES:
                twin.output[index] = self.writer.fresh(f"{name}/exact")
                self._round(twin.output[index])
                self.writer.nodes[-1].output[0] = name

    def _input(self, node: NodeProto, index: int) -> str:
        tensor: str = node.input[index]
        if not self.network.is_float(tensor) or stays_float32(self.network, node, index):
            return tensor
        if node.name in self.plan.int8 and index == 1:
            weights = quantise_weights(node, self.network.array(tensor))
            return self.writer.constant(f"{node.name}/weights", weights.values)
        if tensor not in self._halves:
            if tensor in self.network.constants:
                rounded = _as_half(self.network.array(tensor))
                self._halves[tensor] = self.writer.constant(f"{tensor}/rounded", rounded)
            else:
                self._halves[tensor] = self._round(tensor)
        if scale := self._scales.get((node.name, tensor)):
            if (tensor, scale) not in self._quantised:
                self._quantised[tensor, scale] = self._quantise(self._halves[tensor], scale)
            return self._quantised[tensor, scale]
        return self._halves[tensor]

    def _round(self, tensor: str) -> str:
        half = self.writer.add("Cast", [tensor], f"{tensor}/fp16", to=TensorProto.FLOAT16)
        return self.writer.add("Cast", [half], f"{tensor}/rounded", to=TensorProto.FLOAT)

    def _quantise(self, tensor: str, scale: float) -> str:
        # With no DequantizeLinear, no session can swap in an integer kernel of its own.
        kind = np.uint8 if tensor in self._unsigned else np.int8
        step = self.writer.constant(
            f"{tensor}/scale", np.float32(self._unsigned.get(tensor, scale))
        )
        zero = self.writer.constant(f"{tensor}/zero", kind(0))
        levels = self.writer.add("QuantizeLinear", [tensor, step, zero], f"{tensor}/q")
        floats = self.writer.add("Cast", [levels], f"{tensor}/levels", to=TensorProto.FLOAT)
        return self.writer.add("Mul", [floats, step], f"{tensor}/dq")


def _as_half(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float16).astype(np.float32)
