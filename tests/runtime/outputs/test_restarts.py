"""What a live run that was stopped or killed leaves for the next, and for one beside it."""

import json
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.common.errors import ActedgeError
from actedge.runtime.outputs import (
    EventsWriter,
    EvidenceSettings,
    MqttSettings,
    OutputSettings,
    open_outputs,
)
from actedge.runtime.outputs.mqtt import outbox
from actedge.runtime.outputs.mqtt import publisher as mqtt
from actedge.runtime.outputs.open_events import missing_ends
from actedge.runtime.outputs.records import TracedEvent, event_line
from actedge.runtime.results import Event, Tube
from support.mosquitto import Mosquitto, Subscriber, wait_until

# Five falls, of which the first two end. It leaves its outputs when its input closes.
_SERVICE = """
import sys, time
from actedge.runtime.outputs import *
from actedge.runtime.results import *
mqtt = MqttSettings(url=sys.argv[1], device="box")
import actedge.runtime.outputs.mqtt.publisher as module; module.DRAIN_S = 0.1
settings = OutputSettings(mqtt=mqtt, events=sys.argv[2])
with open_outputs(settings, live=True, sources=["hall", "yard"]) as outputs:
    for kind, track in [("start", n) for n in range(5)] + [("end", 0), ("end", 1)]:
        event = Event(kind, "hall", 1.0, track, "fall", 0.9, "rule", unix_s=time.time())
        outputs.write(FrameResult("hall", 0, 1.0, (9, 9), [], events=[event]))
    sys.stdin.read()
"""
_FALLS = [(kind, track) for kind in ("start", "end") for track in range(5)]


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "DRAIN_S", 0.5)
    with Mosquitto(tmp_path, ("me", "s3cret")) as running:
        running.url = running.url.replace("//", "//me:s3cret@")
        yield running


@pytest.fixture
def fall(make_notice):
    def write(outputs, tracks):
        for track in tracks:
            events = [Event(kind, "hall", 1.0, track, "fall", 0.9) for kind in ("start", "end")]
            outputs.write(make_notice(*events, source="hall"))

    return write


def opened(broker=None, live=True, buffer=10_000, device="box", evidence=None, **paths):
    settings = OutputSettings(
        mqtt=broker and MqttSettings(url=broker.url, device=device, buffer=buffer),
        evidence=evidence and EvidenceSettings(folder=str(evidence)),
        **{key: str(path) for key, path in paths.items()},
    )
    return open_outputs(settings, live=live, sources=["hall"])


def logged(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def received(subscriber, count):
    wait_until(lambda: len(subscriber.events) >= count)
    return [(event["type"], event["track"]) for event in subscriber.events]


def falls(tracks):
    return [(kind, track) for track in tracks for kind in ("start", "end")]


@contextmanager
def service(broker, log):
    command = [sys.executable, "-c", _SERVICE, broker.url, log]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        wait_until(lambda: len(logged(log)) == 7)
        yield process


@pytest.mark.service
@pytest.mark.parametrize("killed", [False, True])
def test_alarms_outlast_a_restart_while_the_broker_is_away(broker, tmp_path, state_folder, killed):
    log = tmp_path / "events.jsonl"
    with Subscriber(broker) as subscriber:
        broker.stop()
        with service(broker, log) as process:
            if killed:
                time.sleep(0.5)  # The outbox and the log are written side by side.
                process.kill()
        for path in (state_folder / "actedge" / "outbox").iterdir():
            assert b"s3cret" not in path.read_bytes()
            assert not (path.stat().st_mode | path.parent.stat().st_mode) & 0o077
        with opened(broker, events=log):  # A second restart must not end them twice.
            pass
        broker.start()
        with opened(broker, events=log):
            assert received(subscriber, 10) == _FALLS
    assert subscriber.events == [{"device": "box", **line} for line in logged(log)]
    assert [event.get("reason") for event in logged(log)] == [None] * 7 + ["interrupted"] * 3
    assert not list(tmp_path.glob(".*"))


@pytest.mark.service
def test_a_crash_leaves_no_open_event_and_no_stale_status(broker, tmp_path, make_result, fall):
    log, status = tmp_path / "events.jsonl", "actedge/box/sources/{}/status".format
    with Subscriber(broker) as subscriber:
        with service(broker, log) as process:
            received(subscriber, 7)
            with pytest.raises(ActedgeError, match="Another run is using"), opened(events=log):
                pass
            process.kill()
        assert subscriber.latest(status("yard"))["state"] == "connecting"
        log.rename(f"{log}.1")  # As logrotate does.
        with opened(broker, events=log) as outputs, Subscriber(broker) as late:
            outputs.write(make_result(source="hall"))
            assert received(subscriber, 10) == _FALLS
            wait_until(lambda: late.latest(status("yard")).get("state") == "stopped")
            wait_until(lambda: late.latest("actedge/box/status").get("health") == "ok")
            assert late.latest(status("hall"))["state"] == "online"
    assert [event["id"] for event in logged(log)] == [e["id"] for e in subscriber.events[7:]]
    with Subscriber(broker, "+/+/+/+/events") as subscriber, opened(broker) as outputs:
        fall(outputs, [9])
        assert received(subscriber, 2) == falls([9])  # Nothing that was acknowledged comes again.


@pytest.mark.service
def test_the_saved_outbox_is_bounded(broker, fall, state_folder):
    with Subscriber(broker) as subscriber:
        broker.stop()
        for run in range(2):
            with opened(broker, buffer=6) as outputs:
                fall(outputs, range(100 * run, 100 * run + 100 - 98 * run))
        (path,) = state_folder.rglob("*.sqlite")
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("SELECT count(*) FROM messages").fetchone() == (6,)
        broker.start()
        with opened(broker):
            assert received(subscriber, 6) == falls([99, 100, 101])


@pytest.mark.service
def test_alarms_go_out_from_a_full_disk_and_are_saved_when_it_has_room(broker, fall, full_disk):
    with Subscriber(broker) as subscriber:
        with full_disk(0), opened(broker) as outputs:
            fall(outputs, [0])
            assert received(subscriber, 2) == falls([0])
            assert outputs.status.health()["failing_outputs"] == ["outbox"]
        broker.stop()
        with opened(broker) as outputs:
            fall(outputs, [1])
            with full_disk(0):
                fall(outputs, [2])
                wait_until(lambda: "outbox" in outputs.status.health()["failing_outputs"])
        broker.start()
        with full_disk(0), opened(broker):  # What was saved can still be read.
            assert received(subscriber, 6) == falls([0, 1, 2])


@pytest.mark.service
def test_a_disk_that_hangs_holds_up_neither_inference_nor_alarms(broker, fall, monkeypatch):
    released = threading.Event()
    with Subscriber(broker) as subscriber, opened(broker) as outputs:
        monkeypatch.setattr(outbox.SavedOutbox, "_write", lambda *_: released.wait(60))
        fall(outputs, [0, 1])
        assert received(subscriber, 4) == falls([0, 1])
        released.set()


@pytest.mark.service
def test_a_damaged_outbox_is_set_aside(broker, fall, state_folder):
    with Subscriber(broker) as subscriber:
        broker.stop()
        with opened(broker):
            (path,) = state_folder.rglob("*.sqlite")
        path.write_bytes(b"noise" * 999)
        with opened(broker) as outputs:
            fall(outputs, [1])
        broker.start()
        with opened(broker):
            assert received(subscriber, 2) == falls([1])
    assert len(list(state_folder.rglob("*.sqlite"))) == 2


@pytest.mark.service
@pytest.mark.parametrize("live", [False, True])
def test_one_run_at_a_time_speaks_for_a_device(broker, live):
    with opened(broker), opened(broker, live, device="other"):
        with pytest.raises(ActedgeError, match="MQTT device") as caught, opened(broker, live):
            pass
        assert "s3cret" not in str(caught.value)


@given(st.lists(st.tuples(st.sampled_from(["start", "end"]), st.integers(0, 2))), st.floats(0, 200))
def test_any_log_is_closed_once(steps, now_s):
    events = [
        TracedEvent(kind, "hall", 1.0, track, "fall", unix_s=100.0, id=f"{number}")
        for number, (kind, track) in enumerate(steps)
    ]
    lines = [b'{"type":"sta', b"\xff\0", *map(event_line, events)]
    ends = missing_ends(lines, now_s)
    for track in range(3):
        left = 0
        for kind in (kind for kind, other in steps if other == track):
            left = left + 1 if kind == "start" else max(0, left - 1)
        assert sum(end.track == track for end in ends) == left
    assert all(end.unix_s == pytest.approx(max(now_s, 100)) for end in ends)
    assert missing_ends([*lines, *map(event_line, ends)], now_s) == []


@pytest.mark.parametrize("first_live", [False, True])
@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("key", ["frames", "tubes", "events", "video", "evidence"])
def test_a_second_run_on_an_output_is_refused(tmp_path, key, first_live, live):
    (tmp_path / "link").symlink_to(tmp_path)
    with opened(live=first_live, **{key: tmp_path / "out.mp4"}):
        for _ in range(2):  # A run that is refused must not take the lock away with it.
            with (
                pytest.raises(ActedgeError, match="Another run is using"),
                opened(live=live, **{key: tmp_path / "link" / "out.mp4"}),
            ):
                pass
    assert not list(tmp_path.rglob(".*"))


def test_runs_share_a_device_file():
    with opened(frames="/dev/null"), opened(live=False, frames="/dev/null") as outputs:
        assert outputs.status.health()["failing_outputs"] == []


@pytest.mark.parametrize("key", ["frames", "tubes", "events", "video", "evidence"])
def test_a_run_on_files_replaces_its_own_kind_and_never_a_live_runs(tmp_path, make_result, key):
    def run(live):
        unix_s = 1e9 if live else None
        start = Event("start", "hall", 0.0, 1, "fall", 0.9, unix_s=unix_s)
        result = make_result(source="hall", grey=90, events=[start], unix_s=unix_s)
        result.tubes.append(Tube("hall", 1, "fall", 0.9, 0, 0, 0, 0, result.people.boxes_xyxy))
        with opened(live=live, **{key: tmp_path / "out.mp4"}) as outputs:
            outputs.write(result)
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    assert run(live=False).keys() == run(live=False).keys() != set()
    before = run(live=True)
    with pytest.raises(ActedgeError, match="holds a live run's"):
        run(live=False)
    if key != "evidence":
        with (
            pytest.raises(ActedgeError, match="live"),
            EventsWriter(tmp_path / "out.mp4") as direct,
        ):
            direct.write(make_result())
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.service
def test_events_that_a_new_name_strands_are_named_at_the_start_and_kept(broker, fall, caplog):
    with Subscriber(broker) as subscriber:
        broker.stop()
        with opened(broker) as outputs:
            fall(outputs, range(2))
            with opened(broker, device="beside"):  # A run that is going on will send its own.
                pass
        assert "never sent" not in caplog.text
        broker.start()
        with opened(broker, device="renamed"):
            assert "4 events for actedge/box were never sent" in caplog.text
        with opened(broker):
            assert received(subscriber, 4) == falls(range(2))
    caplog.clear()
    with opened(broker, device="renamed"):
        assert "never sent" not in caplog.text
