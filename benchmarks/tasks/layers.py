"""What TensorRT made of a graph, according to its engine inspector."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

# Classic kernels are "CaskConvolution" and the like; the graph compiler's are in lower case.
_MULTIPLIES = re.compile(r"conv|gemm|matrix|correlation|fusion", re.IGNORECASE)


@dataclass(frozen=True)
class LayerCount:
    total: int
    # Convolutions and matrix products that read INT8. A Q/DQ pair asks for one, but is no promise.
    int8: int


def read_layers(information: str) -> LayerCount:
    """Count in the inspector's JSON for an engine that was built with detailed verbosity."""
    layers = json.loads(information)["Layers"]
    return LayerCount(len(layers), sum(map(_has_int8_kernel, layers)))


def _has_int8_kernel(layer: dict[str, Any]) -> bool:
    return bool(_MULTIPLIES.search(layer.get("LayerType", ""))) and any(
        "int8" in re.split(r"\W+", value.lower())
        for tensor in layer.get("Inputs", ())
        for key, value in tensor.items()
        if key.endswith("Datatype")
    )
