"""Real TensorRT builds with no GPU. Mark the tests that use this `rtx`."""

import os

import pytest

from actedge.engines.tensorrt_build import build_plan
from actedge.engines.tensorrt_versions import adapt


def rtx_library():
    if os.environ.get("ACTEDGE_NO_SKIPS"):
        import tensorrt_rtx
    else:
        tensorrt_rtx = pytest.importorskip("tensorrt_rtx")
    return adapt(tensorrt_rtx)


def build_with_rtx(graph):
    """The plan for a `Graph` in the "tensorrt" dialect. Raises EngineError if TensorRT refuses."""
    return build_plan(rtx_library(), graph)
