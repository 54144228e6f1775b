"""Keeping chosen ONNX nodes in FP32 when TensorRT 8.6 may use FP16 for the rest."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any


def pin_to_fp32(trt: Any, network: Any, nodes: Collection[str]) -> None:
    for layer in layers_to_pin(trt, network, nodes):
        layer.precision = trt.float32
        for index in range(layer.num_outputs):
            layer.set_output_type(index, trt.float32)


def layers_to_pin(trt: Any, network: Any, nodes: Collection[str]) -> list[Any]:
    """The floating-point layers that the parser made for these nodes.

    A node becomes layers that bear its name, with nameless helpers and constants around them. One
    reshape left in FP16 between two FP32 layers would overflow just the same, so the choice spreads
    from the named layers through every helper and constant that they touch.
    """
    wanted = set(nodes)
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    layers = [layer for layer in layers if _computes_in_float(trt, layer)]
    helpers_at: defaultdict[str, list[int]] = defaultdict(list)
    for index, layer in enumerate(layers):
        if layer.type == trt.LayerType.CONSTANT or _is_helper(layer):
            for tensor in _inputs(layer) + _outputs(layer):
                helpers_at[tensor.name].append(index)

    pending = [index for index, layer in enumerate(layers) if _node_names(layer) & wanted]
    chosen = set(pending)
    while pending:
        layer = layers[pending.pop()]
        for tensor in _inputs(layer) + _outputs(layer):
            found = set(helpers_at.pop(tensor.name, ())) - chosen
            chosen |= found
            pending += found
    return [layers[index] for index in sorted(chosen)]


def _node_names(layer: Any) -> set[str]:
    """The nodes that a layer may have come from. A node's second layer gets a numbered name."""
    recorded = re.findall(r"\[ONNX Layer: (.*?)\](?:$|\W)", layer.metadata or "")
    return set(recorded) or {layer.name, re.sub(r"_\d+$", "", layer.name)}


def _is_helper(layer: Any) -> bool:
    return bool(layer.name.startswith(("(Unnamed Layer", "ONNXTRT_")))


def _computes_in_float(trt: Any, layer: Any) -> bool:
    """A precision must not be set on shape arithmetic, on a cast from integers, or on Q/DQ."""
    if layer.type in (trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE):
        return False
    inputs = _inputs(layer)
    return all(tensor.dtype == trt.float32 for tensor in _outputs(layer)) and (
        not inputs or any(tensor.dtype == trt.float32 for tensor in inputs)
    )


def _inputs(layer: Any) -> list[Any]:
    tensors = (layer.get_input(index) for index in range(layer.num_inputs))
    return [tensor for tensor in tensors if tensor is not None]  # Optional inputs leave gaps.


def _outputs(layer: Any) -> list[Any]:
    return [layer.get_output(index) for index in range(layer.num_outputs)]
