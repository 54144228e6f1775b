"""The real PyAV and FFmpeg on a driver that counts CUDA contexts.

It has no NVDEC, so FFmpeg opens the device and then decodes in software.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import av
import pytest

from actedge.runtime.live import Replay
from actedge.runtime.live.feed import LiveSettings
from actedge.runtime.live.network import NetworkStream
from actedge.runtime.video import VideoFile
from support.cameras import MjpegCamera

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it builds a Linux library")


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    """FFmpeg looks up every function that it knows, so the others are there and do nothing."""
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("counting_driver.c").read_text()
    [avutil] = Path(av.__file__).parents[1].glob("av.libs/libavutil*")
    known = re.findall(r"(?<=\0)cu[A-Z]\w+", avutil.read_text("latin-1"))
    idle = (f"int {name}() {{ return 0; }}\n" for name in set(known) if f" {name}(" not in source)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=source + "".join(idle), text=True, check=True)
    return folder


@pytest.fixture
def watch(driver_folder, make_video):
    def in_a_process(tensorrt, **variables):
        with MjpegCamera() as camera:
            ended = subprocess.run(
                [sys.executable, __file__, make_video("a.mp4", 5), camera.url, str(int(tensorrt))],
                env=os.environ
                | {"LD_LIBRARY_PATH": str(driver_folder), "PYTHONPATH": os.pathsep.join(sys.path)}
                | variables,
                capture_output=True,
                text=True,
            )
        assert ended.returncode == 0, ended.stderr
        return json.loads(ended.stdout), ended.stderr

    return in_a_process


@pytest.mark.parametrize("tensorrt", [False, True])
def test_every_camera_and_file_shares_one_context(watch, tensorrt):
    found, log = watch(tensorrt)
    assert found == {"contexts": 1, "on_the_device": 8, "with_pictures": 8}
    assert "CUDA context" not in log


def test_where_it_cannot_be_shared_software_decodes_and_says_so_once_for_each(watch):
    found, log = watch(True, FLAGS_ARE_FIXED="1")
    assert found == {"contexts": 1, "on_the_device": 0, "with_pictures": 8}
    assert log.count("in software: FFmpeg cannot share the GPU's CUDA context") == 5


def test_a_camera_gives_pictures_with_or_without_a_gpu(caplog):
    with (
        MjpegCamera() as camera,
        NetworkStream(camera.url, hardware=True).connect(LiveSettings()) as feed,
    ):
        assert feed.codec.decode(next(feed.packets))
    assert feed.codec.is_hwaccel != ("in software: " in caplog.text)


def _watch(path, url, tensorrt):
    """A file, and four cameras that connect twice."""
    driver = ctypes.CDLL("libcuda.so.1")
    if int(tensorrt):
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
    assert len(list(VideoFile(path, hardware=True))) == 5
    cameras = [kind(at, hardware=True) for kind, at in 2 * [(Replay, path), (NetworkStream, url)]]
    found = {"on_the_device": 0, "with_pictures": 0}
    for _ in range(2):
        with ExitStack() as stack:
            for camera in cameras:
                feed = stack.enter_context(camera.connect(LiveSettings()))
                found["on_the_device"] += feed.codec.is_hwaccel
                found["with_pictures"] += any(map(feed.codec.decode, feed.packets))
    print(json.dumps(found | {"contexts": ctypes.c_int.in_dll(driver, "contexts_made").value}))


if __name__ == "__main__":
    _watch(*sys.argv[1:])
