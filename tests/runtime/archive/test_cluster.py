"""An archive on a real Ray instance, which the product starts on loopback."""

import ipaddress
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from actedge.runtime import ActedgeError, Config
from actedge.runtime.archive import process_archive
from actedge.runtime.archive.work import Setup
from support.mosquitto import wait_until

# CI allows no skip, except on its stand-in for a device, which is given its bundles.
if os.environ.get("ACTEDGE_NO_SKIPS") and not os.environ.get("ACTEDGE_TEST_BUNDLES"):
    import ray
else:
    ray = pytest.importorskip("ray", reason='needs pip install ".[ray]"')

import psutil

from actedge.runtime.archive import cluster
from actedge.runtime.archive.connection import connected

FOLDERS = ("north/cam", "south/cam")
pytestmark = pytest.mark.usefixtures("private_ray")


@pytest.fixture
def archive(starter_bundle, footage):
    def run(*folders, bundle=starter_bundle, **options):
        return process_archive(bundle, *folders, output="out", ray="local", **options)

    return run


def busy_workers():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(Path(file.path).name == "frames.jsonl" for file in process.open_files()):
                found.append(process)
    return found


@contextmanager
def killing_workers(most):
    """Kill this test's workers, up to `most`, each in the middle of a video."""
    killed, over = set(), threading.Event()

    def watch():
        while len(killed) < most and not over.wait(0.03):
            if any(Path("out/.partial").rglob("frames.jsonl")):
                for process in busy_workers()[:1]:
                    process.kill()
                    killed.add(process.pid)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield killed
    finally:
        over.set()
        watcher.join()


@pytest.mark.slow
def test_the_command_starts_its_own_instance_and_stops_it(starter_bundle, expected, written):
    options = [*FOLDERS, "-o", "out", "--ray", "local", "--workers", "2", "--backend=onnxruntime"]
    command = [sys.executable, "-m", "actedge.cli", "archive", starter_bundle, *options]
    processes, addresses, commands = set(), set(), set()
    with psutil.Popen(command) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error):
                for process in (driver, *driver.children(recursive=True)):
                    processes.add(process)
                    commands.update(Path(word).name for word in process.cmdline())
                    for link in process.net_connections():
                        addresses.update(end.ip for end in (link.laddr, link.raddr) if end)
            threading.Event().wait(0.5)
    assert driver.returncode == 0
    assert written() == expected
    assert "raylet" in commands
    assert "dashboard.py" not in commands  # It would ask the clouds' metadata addresses.
    assert addresses
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)

    def running(process):
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(running, processes)), 120)


@pytest.fixture(scope="class")
def address(private_ray):
    with connected("local", 2):
        yield ray.get_runtime_context().gcs_address


@pytest.mark.slow
@pytest.mark.usefixtures("address")
class TestOnARunningInstance:
    def test_a_killed_worker_and_a_bad_video_cost_no_other_result(
        self, archive, expected, written, caplog
    ):
        Path("north/cam/0.mp4").write_bytes(b"not a video" * 100)
        with killing_workers(1) as killed:
            summary = archive(*FOLDERS, backend="onnxruntime", workers=1)
        assert len(killed) == 1 and "its worker was lost" in caplog.text
        assert [outcome.source for outcome in summary.failed] == ["north/cam/0.mp4"]
        assert written() == expected

    def test_a_video_that_ends_every_worker_is_given_up(self, archive, written, monkeypatch):
        monkeypatch.setattr(cluster, "ATTEMPTS", 2)
        with killing_workers(2):
            (failed,) = archive("north", backend="onnxruntime").failed
        assert "north/cam/a.mp4 ended 2 workers" in failed.error
        assert written() == {}

    def test_a_killed_driver_frees_the_cluster_and_the_run_resumes(
        self, address, archive, starter_bundle, expected, written
    ):
        options = [*FOLDERS, "-o", "out", "--ray", address, "--backend=onnxruntime", "--workers=1"]
        command = [sys.executable, "-m", "actedge.cli", "archive", starter_bundle, *options]
        # The driver inherits the setting that keeps Ray from looking for an outside address.
        assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        with subprocess.Popen(command) as driver:
            wait_until(lambda: written() or driver.poll() is not None, 300)
            driver.kill()
        kept = written()
        assert kept and kept.items() <= expected.items()
        wait_until(lambda: ray.available_resources().get("CPU") == 2, 120)
        summary = archive(*FOLDERS, backend="onnxruntime", workers=1)
        assert {outcome.source for outcome in summary.outcomes if outcome.reused} == kept.keys()
        assert written() == expected

    def test_a_worker_that_cannot_start_says_why(self, archive, starter_bundle):
        Path("bundle").mkdir()
        Path("bundle/manifest.json").write_bytes((starter_bundle / "manifest.json").read_bytes())
        with pytest.raises(ActedgeError, match=r"A worker on .* cannot start.* is missing"):
            archive("north", bundle="bundle", backend="onnxruntime")


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        addresses = {f"127.0.0.1:{closed.getsockname()[1]}": "refused", "127.0.0.1": "HOST:PORT"}
        for address, reason in addresses.items():
            with pytest.raises(ActedgeError, match=f"Cannot join.*{reason}"), connected(address):
                pass


MIXED = [{"CPU": 16.0, "GPU": 2.0}, {"CPU": 7.0}, {}]


@pytest.mark.parametrize(
    ("nodes", "backend", "threads", "workers", "plan"),
    [
        (MIXED, "auto", None, None, (2, 0, 1, "tensorrt")),
        (MIXED, "onnxruntime", None, None, (23, 1, 0, "onnxruntime")),
        (MIXED, "onnxruntime", 4, None, (5, 4, 0, "onnxruntime")),
        (MIXED[1:], "auto", None, 3, (3, 1, 0, "onnxruntime")),
        (MIXED[2:], "tensorrt", None, 8, (8, 0, 1, "tensorrt")),
        (MIXED[1:], "tensorrt", None, None, "no GPU"),
        (MIXED, "onnxruntime", 17, None, "no node with 17"),
    ],
)
def test_workers_fit_the_cluster(nodes, backend, threads, workers, plan):
    setup = Setup(Path(), "", Config(), (), backend, threads, False)
    if isinstance(plan, str):
        with pytest.raises(ActedgeError, match=plan):
            cluster.plan_workers(nodes, setup, workers)
    else:
        made = cluster.plan_workers(nodes, setup, workers)
        assert (made.count, made.cpus, made.gpus, made.setup.backend) == plan
