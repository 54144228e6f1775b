from pathlib import Path

import msgspec
import pytest

from actedge.runtime.outputs import EvidenceSettings, HttpSettings, MqttSettings, OutputSettings


@pytest.mark.parametrize(
    ("url", "broker", "password"),
    [
        ("mqtt://hub", ("hub", 1883, False, None), None),
        ("MQTTS://me@hub.local/", ("hub.local", 8883, True, "me"), None),
        ("mqtt://me:s3cret#/?@:x@[::1]:9", ("::1", 9, False, "me"), "s3cret#/?@:x"),
        ("mqtt://a%40b:s3cret%25@10.0.0.2", ("10.0.0.2", 1883, False, "a@b"), "s3cret%"),
    ],
)
def test_a_brokers_url(url, broker, password):
    settings = MqttSettings(url=url)
    assert (settings.broker, settings.password) == (broker, password)
    assert "s3cret" not in repr(OutputSettings(mqtt=settings)) + settings.address


@pytest.mark.parametrize(
    "table",
    [
        {"url": "http://me:s3cret@hub"},
        {"url": "mqtt://me:s3cret"},
        {"url": "mqtt://me:s3cret@hub:70000"},
        {"url": "mqtt://me:s3cret@hub", "ca_file": "ca.pem"},
        {"url": "mqtts://me:s3cret@hub", "key_file": "key.pem"},
        *({"url": "mqtt://hub", "prefix": prefix} for prefix in ("", "a/", "a/#", "$SYS", "a\0")),
    ],
)
def test_a_mistake_is_refused_without_quoting_the_password(table):
    with pytest.raises(msgspec.ValidationError, match="MQTT") as caught:
        msgspec.convert({"mqtt": table}, OutputSettings)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("listen", "address"),
    [(9, ("127.0.0.1", 9)), (":9", ("127.0.0.1", 9)), ("0.0.0.0:9", ("0.0.0.0", 9))],
)
def test_the_listener_is_on_loopback_unless_told_otherwise(listen, address):
    assert HttpSettings(listen=listen).address == address


def test_paths_are_taken_from_the_config_files_folder():
    given = OutputSettings(
        frames="f", events="-", tubes="/t", evidence=EvidenceSettings(folder="e")
    )
    assert given.relative_to(Path("/etc")) == OutputSettings(
        frames="/etc/f", events="-", tubes="/t", evidence=EvidenceSettings(folder="/etc/e")
    )
