"""A real Mosquitto on a free loopback port, and a subscriber that misses nothing."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import time
import uuid

import paho.mqtt.client as paho
import pytest


def find_program(name):
    """Its path. Without it the test is skipped, or fails where no skip is allowed."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if not path:
        (pytest.fail if os.environ.get("ACTEDGE_NO_SKIPS") else pytest.skip)(f"{name} is missing")
    return path


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


class Mosquitto:
    """Running inside its `with` block. Sessions and retained messages survive `stop`, `start`."""

    def __init__(self, folder, login=None, config=""):
        self._program = find_program("mosquitto")
        self.login = login  # (user, password), which the broker then demands.
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.process = None
        folder = folder / f"mosquitto-{self.port}"
        folder.mkdir()
        lines = [
            f"user {getpass.getuser()}",  # Root would become a user that cannot read the folder.
            f"persistence true\npersistence_location {folder}/\nmax_queued_messages 0",
            f"log_dest file {folder}/log\nlistener {self.port} 127.0.0.1",
            f"password_file {folder}/passwords" if login else "allow_anonymous true",
            config,
        ]
        if login:
            command = [find_program("mosquitto_passwd"), "-b", "-c", folder / "passwords", *login]
            subprocess.run(command, check=True)
        self._config = folder / "mosquitto.conf"
        self._config.write_text("\n".join(lines) + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(kill=True)

    def start(self):
        self.process = subprocess.Popen([self._program, "-c", self._config])
        wait_until(self._listening)

    def stop(self, kill=False):
        (self.process.kill if kill else self.process.terminate)()
        self.process.wait()

    def _listening(self):
        assert self.process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Subscriber:
    """A lasting session, for which the broker keeps messages until it has reconnected."""

    def __init__(self, broker, topic="#", **tls):
        self.messages = []  # (topic, decoded JSON)
        self._subscribed = False
        self._client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False
        )
        client.on_message = lambda _, __, m: self.messages.append((m.topic, json.loads(m.payload)))
        client.on_connect = lambda *_: self._subscribed or client.subscribe(topic, qos=1)
        client.on_subscribe = lambda *_: setattr(self, "_subscribed", True)
        client.reconnect_delay_set(1, 1)
        if broker.login:
            client.username_pw_set(*broker.login)
        if tls:
            client.tls_set(**tls)
        client.connect_async("127.0.0.1", broker.port)

    def __enter__(self):
        self._client.loop_start()
        wait_until(lambda: self._subscribed)
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()

    @property
    def events(self):
        """In order of first arrival, without the repeats that QoS 1 allows."""
        events = [body for topic, body in self.messages if topic.endswith("/events")]
        return list({event["id"]: event for event in events}.values())

    def latest(self, topic):
        return dict(self.messages).get(topic, {})
