import os
import secrets
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from actedge.engines.gpu import has_nvidia_gpu
from actedge.scenes import Scene
from standin import control
from support.cameras import has_rtsp_server
from support.scenes import write_scene

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_nvidia_gpu():
        pytest.skip("there is no NVIDIA GPU")
    if item.get_closest_marker("standin") and not control.version():
        pytest.skip("run this under `python -m tests.standin`")
    if item.get_closest_marker("nvdec") and control.version():
        pytest.skip("the stand-in has no video decoder")


@pytest.fixture(autouse=True)
def no_misuse_of_the_standin():
    """The code under test may have ignored the error that it was given, or fallen back."""
    yield
    if control.version():
        assert control.take_violations() == []


@pytest.fixture(autouse=True)
def denormals():
    """`actedge train` flushes them for the whole process, and hypothesis then refuses floats."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def test_data():
    """The folder with `reference/` and `data/`, which are not part of this repository."""
    folder = os.environ.get("ACTEDGE_TEST_DATA")
    if not folder:
        if os.environ.get("ACTEDGE_NO_SKIPS"):
            pytest.fail("ACTEDGE_TEST_DATA is not set")
        pytest.skip("ACTEDGE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def rtsp_server():
    if not has_rtsp_server():
        missing = pytest.fail if os.environ.get("ACTEDGE_NO_SKIPS") else pytest.skip
        missing("GStreamer's RTSP server is missing")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep engines and downloads out of the user's own cache. `gpu-check` lends its engines."""
    folder = os.environ.get("ACTEDGE_TEST_CACHE") or tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTEDGE_CACHE", str(folder))
        yield


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory):
    """Keep MQTT outboxes out of the user's own state folder, and out of the next test."""
    folder = tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder))
        yield folder


@pytest.fixture(scope="session")
def private_ray(private_cache):
    """Ray's token and logs stay out of the user's own. Its sockets need a short path.

    It lasts for the session, because Ray reads its token once in a process.
    """
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        yield


@pytest.fixture(scope="session")
def scene_clip(tmp_path_factory):
    """Four seconds of two figures, at the starter's rate."""
    path = tmp_path_factory.mktemp("clips") / "scene.mp4"
    return write_scene(path, Scene(1, duration_s=4, people=2))


@pytest.fixture(scope="session")
def calibration_clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibration")
    for seed in range(100, 109):
        write_scene(folder / f"{seed}.mp4", Scene(seed, duration_s=6, people=3))
    return folder


@pytest.fixture(scope="session")
def starter_bundle(tmp_path_factory, private_cache):
    """The starter as `make export` writes it. Copy it before changing it."""
    return _exported(tmp_path_factory, "starter")


@pytest.fixture(scope="session")
def starter_int8_bundle(tmp_path_factory, private_cache, calibration_clips):
    """With a wider budget than the default, so that more of it is INT8 and the export is quick."""
    settings = [
        "precision=int8",
        "budget={people_matched=0.97, keypoint_oks=0.9, labels_unchanged=0.97}",
    ]
    return _exported(tmp_path_factory, "starter-int8", settings, [calibration_clips])


def _exported(tmp_path_factory, name, settings=(), calibration=()):
    # A device has no PyTorch, so its tests are given bundles that were exported elsewhere.
    if folder := os.environ.get("ACTEDGE_TEST_BUNDLES"):
        return Path(folder, name).resolve()
    from actedge.export import export_bundle, load_recipe

    folder = tmp_path_factory.mktemp("bundles") / name
    return export_bundle(load_recipe("starter", settings), folder, calibration=calibration).bundle
