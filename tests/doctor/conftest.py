"""Machines laid out in a folder: system files, programs, and a Python with packages of its own.

The packages hold only what the doctor asks of them. The doctor itself runs as it does anywhere.
"""

import shutil
import sys
import sysconfig
import venv

import pytest

from actedge.doctor import examine
from actedge.doctor.libraries import PLAIN

# L4T, its revision, CUDA, TensorRT, Python and the board.
JETPACKS = {
    "6.0": (36, "3.0", 12020, "8.6.2", "3.10", "NVIDIA Jetson AGX Orin Developer Kit"),
    "6.2": (36, "4.3", 12060, "10.3.0", "3.10", "NVIDIA Jetson Orin Nano Developer Kit"),
    "7.0": (38, "2.0", 13000, "10.13.3.9", "3.12", "NVIDIA Jetson AGX Thor Developer Kit"),
}
ELEMENTS = "videoconvert videoscale matroskamux rtspsrc h264parse"
NVIDIA_ELEMENTS = "nvv4l2decoder nvvidconv nvarguscamerasrc"

JETPACK_OPENCV = """
import numpy
if not numpy.__version__.startswith("1."):
    raise ImportError("numpy.core.multiarray failed to import")
__version__ = "4.8.0"
def getBuildInformation(): return "  Video I/O:\\n    GStreamer:     YES (1.20.3)"
"""
PIP_OPENCV = """
__version__ = "5.1.0"
def getBuildInformation(): return "  Video I/O:\\n    GStreamer:     NO"
"""
DRIVER = """
import enum
CUresult = enum.IntEnum("CUresult", dict(CUDA_SUCCESS=0, CUDA_ERROR_UNKNOWN=999))
def cuDriverGetVersion(): return CUresult(0), {version}
def cuInit(flags): return (CUresult({status}),)
def cuDeviceGet(index): return CUresult(0), index
def cuDeviceGetName(size, device): return CUresult(0), b"{name}".ljust(size, bytes(1))
"""


class Machine:
    def __init__(self, root):
        self.root = root
        venv.create(root / "env", symlinks=True)
        self.python = root / "env/bin/python"
        self.site = root / sysconfig.get_path("purelib", "posix_prefix", {"base": "env"})
        self.package("numpy", '__version__ = "1.26.4"')
        self.onnxruntime()
        self.package("av", '__version__ = "17.1.0"; codecs_available = {"h264", "hevc", "vp9"}')
        self.package("av.codec.hwaccel", "def hwdevices_available(): return []")
        for module in PLAIN:
            self.package(module, "")
        self.gstreamer(ELEMENTS)

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def package(self, module, code, site=None):
        self.write((site or self.site).joinpath(*module.split("."), "__init__.py"), code)

    def remove(self, module):
        shutil.rmtree(self.site / module)

    def program(self, name, script):
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def gstreamer(self, elements):
        self.program("gst-inspect-1.0", f'case " {elements} " in *" $2 "*) exit 0;; esac; exit 1')

    def onnxruntime(self, at_import="", in_a_session="pass"):
        session = f"def InferenceSession(path, providers): {in_a_session}"
        self.package("onnxruntime", f'__version__ = "1.23.2"\n{at_import}\n{session}')
        self.package("onnxruntime.datasets", "def get_example(name): return name")

    def pip_opencv(self, code=PIP_OPENCV, wheel="opencv_python_headless", site=None):
        self.package("cv2", code, site)
        self.write((site or self.site) / f"{wheel}-5.1.0.95.dist-info/METADATA")

    def cuda(self, bindings, driver, name="Orin", status=0):
        self.package("cuda.bindings", f'__version__ = "{bindings}"')
        self.package(
            "cuda.bindings.driver", DRIVER.format(version=driver, name=name, status=status)
        )

    def flash(self, jetpack):
        """The board as docs/jetson.md leaves it."""
        release, revision, cuda, tensorrt, python, board = JETPACKS[jetpack]
        self.write(
            "etc/nv_tegra_release",
            f"# R{release} (release), REVISION: {revision}, GCID: 1, EABI: aarch64\n"
            "# KERNEL_VARIANT: oot\n",
        )
        self.write("proc/device-tree/model", f"{board}\0")
        self.system_site = self.root / f"usr/lib/python{python}/dist-packages"
        self.package("cv2", JETPACK_OPENCV, self.system_site)
        self.package("tensorrt", f'__version__ = "{tensorrt}"', self.system_site)
        self.link_to_system = self.write(self.site / "system.pth", str(self.system_site))
        self.cuda("13.5.1" if cuda >= 13000 else "12.9.10", cuda)
        self.gstreamer(f"{ELEMENTS} {NVIDIA_ELEMENTS}")
        self.program("nvpmodel", "echo 'NV Power Mode: MAXN_SUPER'; echo 2")
        return self

    def examine(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "executable", str(self.python))
            patch.setenv("PATH", str(self.root / "bin"))
            # The driver of the machine that runs the tests is not this one's.
            patch.setattr("actedge.engines.gpu._driver_sees_a_gpu", lambda: False)
            return examine(self.root)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return Machine(tmp_path)


@pytest.fixture
def jetson(machine):
    return machine.flash("6.2")


@pytest.fixture
def desktop(machine):
    machine.pip_opencv()
    machine.write("dev/nvidia0")
    machine.cuda("13.5.1", 13020, "NVIDIA GeForce RTX 4070")
    machine.package("tensorrt_rtx", '__version__ = "1.7.1.116"')
    return machine
