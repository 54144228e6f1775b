"""The precision of every node of a graph."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from ..engines.protocol import Precision


class Plan(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Nodes in `int8` are quantised, those in `fp32` stay as they are, and the rest are FP16."""

    # For each INT8 layer, the scale of its input and then, if its output goes into a residual Add,
    # that of the Add's other input, by tensor name. Weight scales follow from the weights.
    int8: dict[str, dict[str, float]] = {}
    # For each FP32 node, the reason.
    fp32: dict[str, str] = {}
    # The graph's inputs and outputs whose values FP16 cannot hold.
    wide_io: tuple[str, ...] = ()

    def precision(self, node: str) -> Precision:
        return "int8" if node in self.int8 else "fp32" if node in self.fp32 else "fp16"

    def with_fp16(self, layers: Iterable[str]) -> Plan:
        """This plan, with some of its INT8 layers in FP16."""
        dropped = set(layers)
        int8 = {name: scales for name, scales in self.int8.items() if name not in dropped}
        return msgspec.structs.replace(self, int8=int8)

    def with_fp32(self, nodes: Iterable[str], reason: str) -> Plan:
        """This plan, with more nodes in FP32."""
        fp32 = dict.fromkeys(nodes, reason) | self.fp32
        return msgspec.structs.replace(self.with_fp16(fp32), fp32=fp32)

    def to_json(self) -> bytes:
        return msgspec.json.encode(self, order="deterministic")
