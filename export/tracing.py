"""From a PyTorch module to a simplified ONNX graph."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx
import onnxsim
import torch
from onnx import ModelProto
from torch import Tensor, nn

from ..common.errors import ActedgeError

# The highest that TensorRT 8.6 reads.
OPSET = 17

# The smallest, usual and largest shape of each dynamic input.
Shapes: TypeAlias = dict[str, list[list[int]]]
Axes: TypeAlias = Mapping[str, Mapping[int, str]]


def batch_axes(*names: str) -> Axes:
    return {name: {0: "batch"} for name in names}


def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    axes: Axes | None = None,
) -> ModelProto:
    return simplify(trace_raw(module, inputs, outputs, axes))


def trace_raw(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    axes: Axes | None = None,
) -> ModelProto:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns about every size read as a constant; the parity check judges the result.
        warnings.simplefilter("ignore")
        # The newer exporter starts at opset 18, which TensorRT 8.6 cannot read.
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=axes or {},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def simplify(model: ModelProto) -> ModelProto:
    """Run onnxsim, and give every node a name of its own, by which precision plans refer to it."""
    try:
        simplified: ModelProto = onnxsim.simplify(model)[0]
    except Exception as error:  # onnxsim raises whatever its C++ core or ONNX Runtime raised.
        raise ActedgeError(f"onnxsim cannot simplify the graph: {error}") from error
    taken: set[str] = set()
    for index, node in enumerate(simplified.graph.node):
        if not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}_{index}"
        taken.add(node.name)
    _strip_notes(simplified)
    return simplified


def _strip_notes(message: Any) -> None:
    """Exporters leave stack traces there, with the paths of the machine that they ran on."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            value = getattr(message, field.name)
            if not hasattr(value, "DESCRIPTOR"):  # A repeated field.
                for part in value:
                    _strip_notes(part)
            elif message.HasField(field.name):
                _strip_notes(value)
