import subprocess
import sys

import pytest

from actedge.engines import EngineError, backends, open_backend
from actedge.engines.gpu import has_driverless_gpu, has_nvidia_gpu, is_jetson

without_gpu = pytest.mark.skipif(has_nvidia_gpu(), reason="needs a machine with no NVIDIA GPU")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(autouse=True)
def all_devices_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_auto_takes_the_cpu_when_every_gpu_is_hidden(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert open_backend().name == "onnxruntime"


@pytest.mark.parametrize(
    ("sign", "jetson"),
    [("dev/nvidia3", False), ("dev/nvgpu/igpu0", True), ("etc/nv_tegra_release", True)],
)
def test_a_gpu_is_found_without_any_cuda_library(tmp_path, sign, jetson):
    write(tmp_path / sign)
    assert has_nvidia_gpu(tmp_path)
    assert is_jetson(tmp_path) == jetson


@pytest.mark.parametrize(
    ("vendor", "kind", "found"),
    [("0x10de", "0x030000", True), ("0x10de", "0x060400", False), ("0x8086", "0x030000", False)],
)
def test_a_card_without_a_driver_is_noticed(tmp_path, vendor, kind, found):
    write(tmp_path / "sys/bus/pci/devices/card/vendor", vendor + "\n")
    write(tmp_path / "sys/bus/pci/devices/card/class", kind + "\n")
    assert has_driverless_gpu(tmp_path) == found


@without_gpu
@pytest.mark.parametrize("name", ["auto", "tensorrt"])
def test_a_gpu_that_will_not_start_is_an_error_and_no_fallback(tmp_path, monkeypatch, name):
    pytest.importorskip("cuda.bindings")
    write(tmp_path / "dev/nvidia0")
    monkeypatch.setattr(backends, "has_nvidia_gpu", lambda: has_nvidia_gpu(tmp_path))
    with pytest.raises(EngineError, match=r"driver did not start: .*--backend onnxruntime"):
        open_backend(name)


def test_missing_cuda_bindings_are_named_with_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.delitem(sys.modules, "actedge.engines.cuda_device", raising=False)
    with pytest.raises(EngineError, match=r"cuda-bindings .*jetpack6.*--backend onnxruntime"):
        open_backend("tensorrt")


def test_wrong_arguments_are_named():
    with pytest.raises(EngineError, match="no backend 'cuda'"):
        open_backend("cuda")
    with pytest.raises(EngineError, match="at least 1, not 0"):
        open_backend("onnxruntime", threads=0)


@pytest.mark.skipif(sys.platform != "linux", reason="sets the CPU affinity")
def test_imports_are_lazy_and_threads_follow_the_affinity():
    script = """
import os, sys
from actedge.engines import open_backend
assert not {"onnxruntime", "tensorrt", "tensorrt_rtx", "cuda.bindings", "onnx"} & set(sys.modules)
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
assert open_backend("onnxruntime").threads == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
