import os

import pytest

from actedge.engines import open_backend
from actedge.engines.gpu import has_nvidia_gpu


@pytest.fixture
def open_gpu(monkeypatch):
    """Opens TensorRT backends, with quick builds, and closes them after the test."""
    if not has_nvidia_gpu():
        pytest.skip("there is no NVIDIA GPU")
    monkeypatch.setenv("ACTEDGE_BUILD_LEVEL", os.environ.get("ACTEDGE_BUILD_LEVEL", "1"))
    opened = []

    def open_one():
        opened.append(open_backend("tensorrt"))
        return opened[-1]

    yield open_one
    for backend in opened:
        backend.close()


@pytest.fixture(params=["onnxruntime", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "tensorrt":
        return request.getfixturevalue("open_gpu")()
    return open_backend("onnxruntime", threads=1)
