"""Finding the first layer at which a bundle's graph parts from a fresh FP32 export."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper

from ..calib.graph import Runner
from ..common.files import scratch_folder
from ..engines import Backend, Graph
from ..evaluate.parity.stages import RAW_ERROR_LIMITS
from ..evaluate.parity.verification import Candidate, StageParity
from ..runtime.bundle.folder import Bundle
from ..runtime.bundle.model import INPUT, Outputs
from ..runtime.bundle.selfcheck import output_error
from .exportable import Exportable

_PROBED = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Softmax", "Div")
_PREFIX = "probe/"


def first_divergence(
    bundle: Bundle, candidate: Candidate, stage: StageParity, network: Exportable
) -> tuple[str, float] | None:
    """The layer and its error, from a run on the candidate's backend with every output exposed.

    None means that no layer is off by itself. Exposing outputs stops TensorRT from fusing layers,
    so a fault that only a fused kernel has can also vanish here.
    """
    variant, model = candidate.variants[stage.role], candidate.models[stage.role]
    fresh = network.graphs(variant.rewritten_for)
    sample = stage.samples[:1]
    (state,) = model.inputs_for(sample)
    steps = [(variant.network, fresh.network, state, fresh.network_feeds(sample)[0])]
    if variant.history and fresh.history:
        last_frame = {INPUT: sample[0, -1:], **state}
        steps.insert(
            0, (variant.history, fresh.history, last_frame, next(fresh.history_feeds(sample)))
        )
    for stored, graph, feeds, fresh_feeds in steps:
        expected = Runner(_probed(graph))(fresh_feeds)
        actual = _run_probed(candidate.backend, bundle.graph(stored, variant.dialect), feeds)
        for name in (name for name in expected if name.startswith(_PREFIX) and name in actual):
            found = actual[name]
            if stored.precision == "int8":
                found = _without_channel_scales(expected[name], found)
            error = output_error(name, expected[name], found)
            if error > RAW_ERROR_LIMITS[stored.precision]:
                return name.removeprefix(_PREFIX), error
    return None


def _probed(model: ModelProto) -> ModelProto:
    probed = ModelProto()
    probed.CopyFrom(model)
    for node in model.graph.node:
        if node.op_type in _PROBED:
            name = _PREFIX + node.name
            probed.graph.node.append(
                helper.make_node("Cast", node.output[:1], [name], name, to=TensorProto.FLOAT)
            )
            probed.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    return probed


def _run_probed(backend: Backend, graph: Graph, feeds: dict[str, Any]) -> Outputs:
    content = _probed(onnx.load(graph.path)).SerializeToString()
    with scratch_folder() as folder:
        path = Path(folder, graph.path.name)
        path.write_bytes(content)
        probed = replace(graph, path=path, sha256=hashlib.sha256(content).hexdigest())
        engine = backend.load(probed)
    return engine.run({name: feeds[name] for name in engine.inputs})


def _without_channel_scales(expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[Any]:
    """Equalisation for INT8 rescales a layer's channels, and the next layer undoes that."""
    if expected.shape != actual.shape or actual.ndim < 3:
        return actual
    others = (0, *range(2, actual.ndim))
    with np.errstate(all="ignore"):
        gain = (expected * actual).sum(others, keepdims=True) / (actual**2).sum(
            others, keepdims=True
        )
        rescaled: NDArray[Any] = actual * np.where(gain > 0, gain, 1)
    return rescaled
