"""Trace a one-input module as the exporter does, and run the result."""

import hashlib

import onnxruntime
import torch

from actedge.engines.protocol import Graph
from actedge.export.tracing import batch_axes, trace
from tests.support.rtx import build_with_rtx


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


def rtx_plan(module, example, path):
    """A TensorRT-RTX plan for batches of 1 to 8, built from a graph written to `path`."""
    data = onnx_graph(module, example).SerializeToString()
    path.write_bytes(data)
    shapes = {"x": [(batch, *example.shape[1:]) for batch in (1, 1, 8)]}
    return build_with_rtx(Graph(path, hashlib.sha256(data).hexdigest(), shapes=shapes))
