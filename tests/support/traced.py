"""Trace a one-input module as the exporter does, and run the result."""

import onnxruntime
import torch

from actedge.export.tracing import batch_axes, trace


def onnx_graph(module, example):
    """The simplified graph, with a dynamic batch."""
    with torch.no_grad():
        result = module(example)
    outputs = [f"y{index}" for index in range(len(result) if isinstance(result, tuple) else 1)]
    return trace(module, {"x": example}, outputs, batch_axes("x", *outputs))


def run_onnx(graph, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return session.run(None, {"x": x.numpy()})
