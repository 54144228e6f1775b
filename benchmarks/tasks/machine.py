"""What the device's interpreter has to run on."""

from __future__ import annotations

import platform

import av
import cv2
import numpy as np

from actedge.common.cores import allowed_cores
from actedge.engines import BackendName, open_backend
from actedge.evaluate.speed.board import board_name, power_mode

from ..worker import Rounds


def describe(backend: BackendName) -> Rounds:
    opened = open_backend(backend)
    cores = allowed_cores()
    hardware = [board_name(), power_mode(), opened.device, open_backend("onnxruntime").device]
    yield {
        "backend": opened.name,
        "dialect": opened.dialect,
        "standin": opened.device.startswith("Stand-in"),
        "fingerprint": opened.fingerprint,
        "hardware": ", ".join([*dict.fromkeys(filter(None, hardware)), f"cores: {cores}"]),
        "versions": {
            opened.name: opened.version,
            "Python": platform.python_version(),
            "NumPy": np.__version__,
            "OpenCV": cv2.__version__,
            "PyAV": av.__version__,
        },
    }
