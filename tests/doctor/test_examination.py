"""Healthy machines pass, and each fault is named with the command that mends it."""

import shutil

import pytest

from actedge.doctor import probes
from actedge.doctor.jetpack import JetPack

CRASH = (
    "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    "os.write(2, b'free(): invalid pointer'); os.abort()"
)


def faults(report):
    return {c.name: c.status for c in report.checks if c.status in ("warn", "fail")}


@pytest.fixture(autouse=True)
def roomy_disk(monkeypatch):
    monkeypatch.setattr("actedge.doctor.examination._CACHE_ROOM_BYTES", 0)


@pytest.mark.parametrize(
    ("jetpack", "l4t", "tensorrt", "cuda", "board"),
    [
        ("6.0", "36.3.0", "8.6.2", "12.2", "AGX Orin"),
        ("6.2", "36.4.3", "10.3.0", "12.6", "Orin Nano"),
        ("7.0", "38.2.0", "10.13.3.9", "13.0", "AGX Thor"),
    ],
)
def test_a_healthy_jetson(machine, jetpack, l4t, tensorrt, cuda, board):
    report = machine.flash(jetpack).examine()
    assert report.ok and not faults(report)
    assert report["JetPack"].found == f"{jetpack} (L4T {l4t})"
    assert report["Board"].found == f"NVIDIA Jetson {board} Developer Kit"
    assert report["Power mode"].found == "MAXN_SUPER"
    assert report["TensorRT"].found == f"{tensorrt} (tensorrt)"
    assert report["CUDA"].found == f"{cuda}, on Orin"
    assert report["OpenCV"].found == "4.8.0, with GStreamer"
    assert report["NVIDIA elements"].status == "ok"
    assert report["Extra ray"].fix.endswith(f'install ".[jetpack{jetpack[0]},ray]"')
    assert "export" not in str(report)  # It would bring pip's OpenCV.


@pytest.mark.parametrize(
    ("line", "version", "status"),
    [
        ("# R32 (release), REVISION: 7.1, GCID: 1", "4", "fail"),
        ("# R35 (release), REVISION: 4.1, GCID: 1", "5", "fail"),
        ("# R36 (release), REVISION: 4.0, GCID: 1", "6.1", "ok"),
        ("# R36 (release), REVISION: 5.0, GCID: 1", "6.2", "ok"),
        ("# R39 (release), REVISION: 2.0, GCID: 1", "7.2", "ok"),
        ("# R41 (release), REVISION: 1.0, GCID: 1", "7.2", "note"),
    ],
)
def test_releases(tmp_path, line, version, status):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/nv_tegra_release").write_text(line)
    jetpack = JetPack.find(tmp_path)
    assert (jetpack.version, jetpack.checks()[0].status) == (version, status)


@pytest.mark.slow
def test_pip_s_opencv_and_numpy_hide_jetpack_s(jetson):
    jetson.pip_opencv()
    jetson.package("numpy", '__version__ = "2.2.6"')
    report = jetson.examine()
    assert report.ok and faults(report) == {"NumPy": "warn", "OpenCV": "warn"}
    assert report["OpenCV"].fix == f"{jetson.python} -m pip uninstall -y opencv-python-headless"

    jetson.remove("cv2")
    report = jetson.examine()
    assert faults(report) == {"NumPy": "fail", "OpenCV": "fail"}
    assert "multiarray failed to import" in report["OpenCV"].found
    assert report["OpenCV"].fix == report["NumPy"].fix
    assert report["NumPy"].fix.endswith('install "numpy>=1.23,<2"')


@pytest.mark.slow
def test_a_copy_in_the_user_s_own_packages_is_removed_by_the_system_s_pip(jetson):
    user_site = jetson.root / "home/.local/site-packages"
    jetson.pip_opencv(wheel="opencv_python", site=user_site)
    jetson.link_to_system.write_text(f"{user_site}\n{jetson.system_site}")
    assert jetson.examine()["OpenCV"].fix == "/usr/bin/python3 -m pip uninstall -y opencv-python"


@pytest.mark.slow
def test_an_environment_that_cannot_see_jetpack_is_told_from_no_jetpack(jetson):
    jetson.link_to_system.unlink()
    report = jetson.examine()
    assert faults(report) == {"OpenCV": "fail", "TensorRT": "fail"}
    assert "--system-site-packages" in report["TensorRT"].fix == report["OpenCV"].fix

    shutil.rmtree(jetson.system_site)
    jetson.remove("cuda")
    report = jetson.examine()
    assert report["TensorRT"].fix == "sudo apt install nvidia-jetpack"
    assert report["cuda-bindings"].fix.endswith('install ".[jetpack6]"')


def test_several_faults_of_a_jetson_show_at_once(jetson, monkeypatch):
    jetson.cuda("13.4.4", 12060, status=999)
    failure = "libnvdla_compiler.so: cannot open shared object file"
    jetson.package("tensorrt", f"print('noise'); raise ImportError({failure!r})")
    jetson.gstreamer("videoconvert videoscale matroskamux rtspsrc")
    jetson.program("nvpmodel", "echo 'NV Power Mode: 7W'")
    jetson.remove("paho")
    monkeypatch.setenv("ACTEDGE_CACHE", str(jetson.write("file") / "cache"))
    report = jetson.examine()
    assert not report.ok
    assert failure in report["TensorRT"].found
    assert "Not a directory" in report["Cache"].found
    fixes = {
        "cuda-bindings": '"cuda-bindings==12.*"',
        "CUDA": "usermod -aG video,render",
        "TensorRT": "apt install nvidia-l4t-dla-compiler",
        "NVIDIA elements": "apt install nvidia-l4t-gstreamer gstreamer1.0-plugins-bad",
        "Other packages": "--force-reinstall paho-mqtt",
        "Cache": "ACTEDGE_CACHE",
    }
    assert faults(report).keys() == fixes.keys()
    for name, fix in fixes.items():
        assert fix in report[name].fix
    assert "nvpmodel -m" in report["Power mode"].fix


def test_a_library_that_crashes_python_is_reported(jetson):
    jetson.package("numpy", CRASH)
    report = jetson.examine()
    assert report["NumPy"].found == "it crashes Python (Aborted: free(): invalid pointer)"
    assert report["JetPack"].status == "ok" and not report.ok


@pytest.mark.parametrize(
    ("when", "code", "jetpack", "online", "fix"),
    [
        ("at import", {"at_import": CRASH}, "6.2", "0-3", "sudo nvpmodel -m ID"),
        ("when a session starts", {"in_a_session": CRASH}, "7.0", "0-3", '"onnxruntime>=1.27"'),
        (
            "at exit",
            {"at_import": f"import atexit; atexit.register(exec, {CRASH!r}, {{}})"},
            "6.2",
            "0-7",
            "--force-reinstall --no-deps onnxruntime",
        ),
    ],
)
def test_a_crash_of_onnx_runtime_costs_a_jetson_only_verify(
    machine, when, code, jetpack, online, fix
):
    machine.flash(jetpack).onnxruntime(**code)
    machine.write("sys/devices/system/cpu/present", "0-7\n")
    machine.write("sys/devices/system/cpu/online", f"{online}\n")
    report = machine.examine()
    assert report.ok and faults(report) == {"ONNX Runtime": "warn"}
    found = report["ONNX Runtime"].found
    assert found.startswith(f"it crashes Python {when} (Aborted: free(): invalid pointer)")
    assert ("cores are off" in found) == (online == "0-3")
    assert fix in report["ONNX Runtime"].fix


def test_a_library_that_hangs_is_reported(tmp_path, monkeypatch):
    (tmp_path / "stuck.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(probes, "TIMEOUT_S", 0.3)
    assert probes.ask("module", "stuck").error == "it gave no answer in 0.3 s"


def test_a_healthy_desktop(desktop):
    desktop.package("tensorrt", "raise OSError('libnvinfer.so.10 is missing')")
    report = desktop.examine()
    assert report.ok and not faults(report)
    assert report["CUDA"].found == "13.2, on NVIDIA GeForce RTX 4070"
    assert report["TensorRT"].found == "1.7.1.116 (tensorrt_rtx)"
    assert "JetPack" not in str(report)


@pytest.mark.slow
def test_a_desktop_with_an_old_driver_and_no_display_libraries(desktop):
    desktop.cuda("13.5.1", 12080)
    desktop.remove("tensorrt_rtx")
    desktop.remove("opencv_python_headless-5.1.0.95.dist-info")
    desktop.pip_opencv("raise ImportError('libGL.so.1: cannot open')", "opencv_python")
    (desktop.root / "bin/gst-inspect-1.0").unlink()
    report = desktop.examine()
    assert faults(report) == {"OpenCV": "fail", "cuda-bindings": "fail", "TensorRT": "fail"}
    assert report["cuda-bindings"].found == "13.5.1, on CUDA 12"
    assert "driver" in report["cuda-bindings"].fix
    assert "uninstall -y opencv-python && " in report["OpenCV"].fix
    assert report["TensorRT"].fix.endswith('install ".[rtx]"')
    assert "apt install gstreamer1.0-tools" in report["GStreamer"].fix


@pytest.mark.slow
def test_a_container_that_was_not_given_the_card(machine):
    machine.pip_opencv()
    machine.write(".dockerenv")
    machine.write("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
    machine.write("sys/bus/pci/devices/0000:01:00.0/class", "0x030000\n")
    report = machine.examine()
    assert report.ok and faults(report) == {"GPU": "warn"}
    assert "--gpus all" in report["GPU"].fix
