import json
import signal
import subprocess
import sys

import pytest

from actedge.common.errors import ActedgeError
from actedge.runtime.outputs import MqttSettings, OutputSettings, open_outputs
from actedge.runtime.outputs.mqtt import publisher as mqtt
from actedge.runtime.results import Event
from support.mosquitto import Mosquitto, Subscriber, find_program, wait_until

pytestmark = pytest.mark.service

DEVICE = "actedge/box/status"
_SERVICE = """
import sys
from actedge.runtime.outputs import *
settings = OutputSettings(mqtt=MqttSettings(url=sys.argv[1], device="box"))
with open_outputs(settings, live=True, sources=["hall"]):
    sys.stdin.read()
"""


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def raise_events(make_notice):
    def write(outputs, tracks, source="hall"):
        for track in tracks:
            event = Event("start", source, 1.0, track, "fall", 0.9)
            outputs.write(make_notice(event, source=source))

    return write


def opened(url, live=True, sources=("hall",), events=None, **settings):
    chosen = MqttSettings(url=url, **{"device": "box"} | settings)
    return open_outputs(OutputSettings(mqtt=chosen, events=events), live=live, sources=sources)


def received(subscriber, last):
    wait_until(lambda: any(event.get("track") == last for event in subscriber.events))
    return [event["track"] for event in subscriber.events]


def test_no_event_is_lost_when_the_broker_restarts(broker, raise_events, tmp_path):
    events = str(tmp_path / "events")
    with Subscriber(broker) as subscriber, opened(broker.url, events=events) as outputs:
        raise_events(outputs, range(300))
        received(subscriber, 0)
        broker.stop()
        raise_events(outputs, range(300, 600))
        wait_until(lambda: outputs.status.health()["failing_outputs"] == ["mqtt"])
        broker.start()
        raise_events(outputs, range(600, 900))
        assert received(subscriber, 899) == list(range(900))
        assert outputs.status.health()["failing_outputs"] == []
    lines = map(json.loads, (tmp_path / "events").read_text().splitlines())
    assert subscriber.events == [{"device": "box", **line} for line in lines]


def test_events_in_flight_to_a_broker_that_crashes_are_sent_again(broker, raise_events):
    with Subscriber(broker) as subscriber:
        broker.stop()  # Which saves the subscriber's session.
        broker.start()
        with opened(broker.url) as outputs:
            wait_until(lambda: subscriber.latest(DEVICE))
            broker.process.send_signal(signal.SIGSTOP)
            raise_events(outputs, range(50))
            with pytest.raises(AssertionError):
                wait_until(lambda: subscriber.events, timeout_s=0.3)
            broker.stop(kill=True)
            broker.start()
            assert received(subscriber, 49) == list(range(50))


def test_the_newest_events_wait_for_a_broker_that_is_away_at_the_start(broker, raise_events):
    with Subscriber(broker) as subscriber:
        broker.stop()
        with opened(broker.url, buffer=10) as outputs:
            raise_events(outputs, range(25))
            assert outputs.status.output_stats[0].dropped["events"] == 15
            broker.start()
            assert received(subscriber, 24) == list(range(15, 25))


def test_statuses_are_retained_and_names_stay_text(broker, make_result, make_notice):
    name, root = "a/+/#é", "site/1/b%2Fox"
    topic = f"{root}/sources/a%2F%2B%2F%23é/status"
    with opened(broker.url, sources=[name], prefix="site/1", device="b/ox") as outputs:
        with Subscriber(broker) as early:
            outputs.write(make_result(source=name))
            wait_until(lambda: early.latest(topic).get("state") == "online")
            outputs.write(make_notice(Event("offline", name, 1, reason="stalled"), source=name))
            wait_until(lambda: early.latest(f"{root}/status").get("offline") == [name])
            assert wait_until(lambda: early.events)[0]["source"] == name
        with Subscriber(broker) as late:
            assert wait_until(lambda: late.latest(topic))["reason"] == "stalled"
    with Subscriber(broker) as last:
        wait_until(lambda: len(last.messages) == 2)
    assert last.latest(topic)["state"] == last.latest(f"{root}/status")["reason"] == "stopped"


def test_the_will_follows_a_kill(broker):
    command = [sys.executable, "-c", _SERVICE, broker.url]
    with Subscriber(broker) as subscriber, subprocess.Popen(command, stdin=subprocess.PIPE) as run:
        wait_until(lambda: subscriber.latest(DEVICE).get("state") == "online")
        run.kill()
        wait_until(lambda: subscriber.latest(DEVICE)["state"] == "offline")
    assert subscriber.latest(DEVICE)["reason"] == "connection lost"


def test_a_password_is_used_and_never_shown(tmp_path, raise_events, caplog, monkeypatch):
    monkeypatch.setattr(mqtt, "DRAIN_S", 0.1)
    with Mosquitto(tmp_path, ("me", "s3cret@/#")) as broker, Subscriber(broker) as subscriber:
        with opened(broker.url.replace("//", "//me:s3cret-wrong@")) as outputs:
            raise_events(outputs, [0])
            wait_until(lambda: "Not authorized" in caplog.text)
        assert "1 events are saved" in caplog.text
        with opened(broker.url.replace("//", "//me:s3cret@/#@")) as outputs:
            raise_events(outputs, [1])
            assert received(subscriber, 1) == [0, 0, 1]  # The first run's, and its end.
    assert "s3cret" not in caplog.text + str(subscriber.messages)


def test_tls_checks_the_broker_and_identifies_the_device(tmp_path, raise_events, caplog):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run(
        [
            *(find_program("openssl"), *options.split(), "-out", cert, "-keyout", key),
            *("-addext", "subjectAltName=IP:127.0.0.1"),
        ],
        check=True,
    )
    config = f"cafile {cert}\ncertfile {cert}\nkeyfile {key}\nrequire_certificate true"
    with (
        Mosquitto(tmp_path, config=config) as broker,
        Subscriber(broker, ca_certs=cert, certfile=cert, keyfile=key) as subscriber,
    ):
        url = broker.url.replace("mqtt", "mqtts")
        with opened(url, cert_file=cert, key_file=key):
            wait_until(lambda: "certificate verify failed" in caplog.text)
        with opened(url, ca_file=cert, cert_file=cert, key_file=key) as outputs:
            raise_events(outputs, [1])
            assert received(subscriber, 1) == [1]
    with pytest.raises(ActedgeError, match=r"none\.pem"), opened(url, ca_file="none.pem"):
        pass


def test_a_run_on_files_waits_for_room_and_leaves_no_status(broker, raise_events):
    with Subscriber(broker) as subscriber:
        with opened(broker.url, live=False, buffer=5) as outputs:
            raise_events(outputs, range(40))
        assert received(subscriber, 39) == list(range(40))
    assert len(subscriber.messages) == 40


def test_a_run_on_files_fails_without_its_broker_and_keeps_its_files(
    broker, raise_events, tmp_path, monkeypatch
):
    monkeypatch.setattr(mqtt, "_PATIENCE_S", 0.3)
    broker.stop()
    with (
        pytest.raises(ActedgeError, match="Cannot send events"),
        opened(broker.url, live=False, events=str(tmp_path / "events")) as outputs,
    ):
        raise_events(outputs, [1])
    assert json.loads((tmp_path / "events").read_text())["track"] == 1
