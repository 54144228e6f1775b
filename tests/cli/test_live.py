"""`run` and `bench` on cameras, as processes of their own."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

import av
import psutil
import pytest

from actedge.scenes import Scene
from support.cameras import MjpegCamera, RtspCamera, free_port, write_camera_clip
from support.mosquitto import Mosquitto, Subscriber, wait_until

COMMAND = [sys.executable, "-m", "actedge.cli"]


@contextmanager
def running(bundle, *arguments, **environment):
    options = ["--backend", "onnxruntime", "--threads", "1"]
    with subprocess.Popen(
        [*COMMAND, "run", bundle, *map(str, arguments), *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **environment},
    ) as process:
        try:
            yield process
        finally:
            if process.poll() != 0:  # Shown if the test has failed.
                process.kill()
                print(process.stderr.closed or process.stderr.read())


def lines(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def count(events, kind):
    return sum(event["type"] == kind for event in events)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_closes_the_tubes_and_leaves_valid_files(starter_bundle, tmp_path, stop):
    files = {name: tmp_path / name for name in ("frames", "tubes", "events")}
    files["video"] = tmp_path / "video.mp4"
    outputs = [part for name, path in files.items() for part in (f"--{name}", path)]
    with MjpegCamera() as camera, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        camera.image = Scene(3, size_hw=(192, 320), people=1).render(1.0)
        systemd.bind(str(tmp_path / "notify"))
        url = camera.url.replace("//", "//me:hunter2@")
        with running(starter_bundle, url, *outputs, NOTIFY_SOCKET=systemd.getsockname()) as process:
            wait_until(lambda: count(lines(files["events"]), "start"))
            process.send_signal(stop)
            _, log = process.communicate(timeout=60)
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
    assert process.returncode == 0, log
    events, tubes = lines(files["events"]), json.loads(files["tubes"].read_text())
    assert count(events, "start") == count(events, "end") == len(tubes) > 0
    assert len(lines(files["frames"])) > 1
    with av.open(str(files["video"])) as video:
        assert len(list(video.decode())) > 1
    assert "hunter2" not in log + "".join(p.read_text("latin-1") for p in files.values())


@pytest.mark.slow
def test_a_listing_that_nobody_reads_stalls_nothing_and_one_that_is_closed_ends_the_run(
    starter_bundle, tmp_path
):
    reading, writing = os.pipe()
    room = fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)
    os.write(writing, bytes(room))
    with MjpegCamera() as camera, (tmp_path / "log").open("w") as log:
        camera.image = Scene(3, size_hw=(192, 320), people=1).render(1.0)
        (tmp_path / "site.toml").write_text('[rules.anyone]\nlabels = ["person"]\n')
        options = ["--config", tmp_path / "site.toml", "--backend=onnxruntime", "--threads=1"]
        command = [*COMMAND, "run", starter_bundle, camera.url, *options]
        with subprocess.Popen(command, stdout=writing, stderr=log) as process:
            try:
                wait_until(lambda: "is online" in (tmp_path / "log").read_text())
                wait_until(lambda: camera.sent > 40)
                camera.hang_up()  # The `end` is listed before the return is logged.
                wait_until(lambda: (tmp_path / "log").read_text().count("is online") > 1)
                os.close(reading)
                assert process.wait(60) == 0
            finally:
                process.kill()
                os.close(writing)


def test_a_signal_keeps_what_a_file_has_given_so_far(starter_bundle, scene_clip, tmp_path):
    for number in range(200):
        (tmp_path / f"{number}.mp4").write_bytes(scene_clip.read_bytes())
    finished, tubes = tmp_path / "tubes.json", tmp_path / "tubes.partial.json"
    finished.write_text("finished")
    with running(starter_bundle, tmp_path, "--tubes", finished, "--events", "-") as process:
        first = process.stdout.readline()
        process.terminate()
        events = [json.loads(line) for line in [first, *process.stdout]]
        assert process.wait() == 143 and "Stopped early" in process.stderr.read()
    assert finished.read_text() == "finished"
    assert count(events, "start") == count(events, "end") == len(json.loads(tubes.read_text())) > 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "{url}", "{bundle}"],
        ["run", "{bundle}", "a.mp4", "--tubes", "-", "{url}"],
        ["run", "{bundle}", "--config", "{url}"],
        ["verify", "{bundle}", "{url}"],
        ["run", "{bundle}", "/dev/video99", "--events", "{url}"],
        ["run", "{bundle}", "--threads=127.0.0.1/hunter2"],
        ["run", "gst:rtspsrc user-pw='hunter2'", "{bundle}"],
    ],
)
def test_an_address_in_the_wrong_place_keeps_its_password(starter_bundle, arguments):
    names = {"url": "rtsp://me:hunter2@127.0.0.1:1/live", "bundle": starter_bundle}
    command = [*COMMAND, *(argument.format(**names) for argument in arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode and "hunter2" not in done.stderr and "Traceback" not in done.stderr


def test_a_camera_on_the_command_line_shows_neither_in_ps_nor_in_results(starter_bundle):
    with MjpegCamera() as camera:
        url = camera.url.replace("//", "//hunter2:hunter2@") + "/hunter2?p=hunter2"
        with running(starter_bundle, url, "--events", "-") as process:
            event = process.stdout.readline()
            line = " ".join(psutil.Process(process.pid).cmdline())
            process.terminate()
            output = process.communicate(timeout=60)
    assert json.loads(event)["type"] == "online" and "--events" in line
    assert "hunter2" not in f"{event}{line}{output}"


@pytest.mark.slow
def test_bench_says_whether_cameras_fit(starter_bundle, tmp_path):
    clip = write_camera_clip(tmp_path / "clip.mp4", seconds=1)
    command = [*COMMAND, "bench", starter_bundle, clip, "--streams=2", "--seconds=2", "--json"]
    speed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    live = speed["capacity"]
    assert speed["frames"] == 20 and live["frames"] > 0 and isinstance(live["fits"], bool)
    assert live["camera_fps"] == pytest.approx((live["frames"] + live["dropped"]) / 4, abs=0.06)
    assert 0 < live["latency_ms"]["p50"] <= live["latency_ms"]["p99"]


@pytest.mark.service
def test_a_site_loses_no_event_to_a_restart_of_the_broker(starter_bundle, tmp_path, rtsp_server):
    clip, port = write_camera_clip(tmp_path / "clip.mp4"), free_port()
    with (
        RtspCamera(clip, login=("admin", "hunter2#")) as camera,
        Mosquitto(tmp_path) as broker,
        Subscriber(broker) as subscriber,
    ):
        (tmp_path / "site.toml").write_text(f"""
            [sources.hall]
            url = "rtsp://admin:${{PASSWORD}}@127.0.0.1:{camera.port}/camera"
            [outputs]
            events = "events.jsonl"
            mqtt.url = "{broker.url}"
            http.listen = {port}
            evidence.folder = "clips"
        """)
        config, log = tmp_path / "site.toml", tmp_path / "events.jsonl"
        with running(starter_bundle, "--config", config, PASSWORD="hunter2#") as process:
            wait_until(lambda: count(subscriber.events, "start"))
            broker.stop()
            before = len(lines(log))
            wait_until(lambda: len(lines(log)) > before + 1)
            broker.start()
            during = len(lines(log))
            wait_until(lambda: len(subscriber.events) >= during)
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
                metrics = answer.read().decode()
            process.terminate()
            assert process.wait(60) == 0
        wait_until(lambda: len(subscriber.events) >= len(lines(log)))
    assert [(e["type"], e["time_s"]) for e in subscriber.events] == [
        (e["type"], e["time_s"]) for e in lines(log)
    ]
    assert 'source="hall"' in metrics and "hunter2" not in metrics
    assert list((tmp_path / "clips").rglob("*.mp4"))


@pytest.mark.service
def test_a_clip_that_borrows_a_sites_rules_leaves_its_outputs_alone(
    starter_bundle, scene_clip, tmp_path
):
    def run(source, *arguments):
        config.write_text(f"""
            sources.hall.url = "{source}"
            rules.anyone.labels = ["person"]
            [outputs]
            events = "events.jsonl"
            tubes = "tubes.json"
            mqtt = {{ url = "{broker.url}", device = "lobby" }}
            evidence.folder = "clips"
        """)
        with running(starter_bundle, *arguments, "--config", config) as process:
            return *process.communicate(timeout=120), process.returncode

    site, camera = tmp_path / "site", f"rtsp://127.0.0.1:{free_port()}/camera"
    config, log = site / "site.toml", site / "events.jsonl"
    site.mkdir()
    log.write_text(history := '{"type":"online","source":"hall","time_s":0.1,"unix_s":1e9}\n')
    with Mosquitto(tmp_path) as broker, Subscriber(broker) as subscriber:
        listing, said, code = run(camera, scene_clip)
        assert code == 0 and "start" in listing and "mqtt, evidence, tubes, events" in said
        _, said, code = run(camera, scene_clip, "--events", log)
        assert code and "holds a live run's results" in said
        assert log.read_text() == history and set(site.iterdir()) == {config, log}
        assert subscriber.messages == []

        assert run(camera, scene_clip, "--mqtt", broker.url)[2] == 0
        assert wait_until(lambda: subscriber.events)[0]["device"] == "lobby"
        assert set(site.iterdir()) == {config, log}

        log.unlink()
        assert run(scene_clip)[2] == 0  # A config of files, as it is, has all its outputs.
        ids = {event["id"] for event in lines(log)}
        wait_until(lambda: ids <= {event["id"] for event in subscriber.events})
        assert ids and list((site / "clips").glob("*.mp4"))


@pytest.mark.service
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_sites_alarms_outlast_its_restart(starter_bundle, tmp_path, stop):
    log = tmp_path / "events.jsonl"
    with MjpegCamera() as camera, Mosquitto(tmp_path) as broker, Subscriber(broker) as subscriber:
        camera.image = Scene(3, size_hw=(192, 320), people=1).render(1.0)
        command = starter_bundle, camera.url, "--events", log, "--mqtt", broker.url
        broker.stop()
        with running(*command) as process:
            wait_until(lambda: count(lines(log), "start"))
            with running(*command) as second:
                assert second.wait(60) and "Another run is using" in second.stderr.read()
            process.send_signal(stop)
            process.wait(60)
        broker.start()
        with running(*command) as process:
            wait_until(lambda: count(subscriber.events, "online") == 2)
            process.terminate()
            assert process.wait(60) == 0
        wait_until(lambda: len(subscriber.events) >= len(lines(log)))
    assert [e["id"] for e in subscriber.events] == [e["id"] for e in lines(log)]
    assert count(lines(log), "start") == count(lines(log), "end")
