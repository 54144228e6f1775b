"""Runs a graph held in memory on ONNX Runtime's CPU provider."""

from __future__ import annotations

import os

import onnxruntime
from onnx import ModelProto

from .graph import Array, Batch


class Runner:
    """Named arrays in, named arrays out. Arrays that the graph does not take are ignored."""

    def __init__(self, model: ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Fused INT8 kernels saturate on processors without VNNI, and TensorRT's do not.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # The default order may put off the nodes that summarise a tensor until the very end, which
        # keeps every activation alive. This one follows the order of the file.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = False
        if hasattr(os, "sched_getaffinity"):
            # ONNX Runtime counts the machine's cores, not those that the process may use.
            options.intra_op_num_threads = len(os.sched_getaffinity(0))
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = {item.name for item in self._session.get_inputs()}
        self._outputs = [item.name for item in self._session.get_outputs()]

    def __call__(self, feed: Batch) -> dict[str, Array]:
        taken = {name: array for name, array in feed.items() if name in self._inputs}
        return dict(zip(self._outputs, self._session.run(None, taken), strict=True))


def run(model: ModelProto, feed: Batch) -> dict[str, Array]:
    """Run one batch. For more than one, keep a `Runner`."""
    return Runner(model)(feed)
