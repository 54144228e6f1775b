"""ONNX Runtime reports to Microsoft unless it is told not to before it starts."""

import os
import subprocess
import sys

import pytest

# Stops at the moment that the library would be loaded, so that it never starts here.
WATCH = """
import importlib, os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watch())
importlib.import_module(sys.argv[1])
"""


@pytest.mark.parametrize(
    "module",
    [
        "actedge.engines.onnxruntime_backend",
        "actedge.calib",
        pytest.param("actedge.export", marks=pytest.mark.slow),
    ],
)
def test_telemetry_is_off_before_onnx_runtime_loads(module):
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    seen = subprocess.check_output([sys.executable, "-c", WATCH, module], env=environment)
    assert seen.strip() == b"1"
