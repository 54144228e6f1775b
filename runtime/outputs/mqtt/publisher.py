"""Events and status to an MQTT broker."""

from __future__ import annotations

import logging
import math
import socket
import ssl
import threading
import time
from contextlib import ExitStack, suppress
from secrets import token_hex
from typing import Any

import msgspec
import platformdirs
from paho.mqtt.client import Client, error_string
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from ....common.errors import ActedgeError
from ...results import Event, FrameResult
from ..base import BaseOutput, RunContext
from ..files.claims import claim
from ..names import as_utf8, digest, topic_level
from ..records import event_record
from ..settings import MqttSettings
from ..status import SourceStatus
from ..worker import CLOSE_S, DRAIN_S
from .outbox import Message, Outbox, SavedOutbox

logger = logging.getLogger(__name__)

_WINDOW = 20  # Messages sent and not yet acknowledged: the most that paho sends at once.
_POLL_S = 0.05
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 5.0
_STATUS_EVERY_S = 60
_COUNTS = ("frames", "dropped")  # These alone changing is no reason to send a status.
# With files, the time without an acknowledgement after which the run ends with an error.
_PATIENCE_S = 30.0


# For each source, and None for the device: the last status without its counts, and when it went.
_Published = dict[str | None, tuple[dict[str, Any], float]]


class Mqtt(ExitStack, BaseOutput):
    """Takes results whose events have ids. Only a live run has a status, a will and a saved outbox.

    paho's own queue refuses the newest message when it is full, and its own thread cannot be
    stopped while a message is unacknowledged. So the outbox and the thread are ours, and each
    connection has a new client, which is given only what it can send at once.
    """

    wants_ids = True

    def __init__(self, settings: MqttSettings, run: RunContext) -> None:
        super().__init__()
        self.stats = run.status.new_output("mqtt", "events")
        self._settings, self._status, self._live = settings, run.status, run.live
        self._device = as_utf8(settings.device or socket.gethostname())
        self._root = f"{settings.prefix}/{topic_level(self._device)}"
        self._tls = _tls_context(settings) if settings.broker.tls else None
        # A restart under the same id replaces the dead connection, whose will would otherwise
        # come after the new status. A run on files must not replace the device's service.
        self._client_id = f"actedge{digest(self._root.encode()) if run.live else token_hex(8)}"
        # Each broker has its own, so that a trial against one never takes another's alarms.
        name = digest(
            f"{settings.broker.host.lower()} {settings.broker.port} {self._root}".encode()
        )
        self._path = platformdirs.user_state_path("actedge") / "outbox" / f"{name}.sqlite"
        kept = settings.buffer, self.stats, self._message
        sources = map(as_utf8, run.sources)
        self._outbox = (
            SavedOutbox(*kept, self._path, sources, run.began_unix_s) if run.live else Outbox(*kept)
        )
        self._in_flight: dict[int, Message | None] = {}  # None for a status.
        self._finishing = threading.Event()
        self._deadline = math.inf
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def __enter__(self) -> Mqtt:
        with suppress(OSError):  # The outbox reports it.
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        what = f"the MQTT device {self._root} at {self._settings.address}"
        self.enter_context(claim(self._path.with_suffix(".lock"), what, 0o600))
        self.callback(self._count_unsent)
        if isinstance(self._outbox, SavedOutbox):
            self._status.output_stats.append(self.enter_context(self._outbox).disk)
        self._thread.start()
        self.callback(self._stop)
        if not self._live:
            self.push(lambda kind, *_: None if kind else self._wait_for_fewer_than(1))
        return self

    def _stop(self) -> None:
        self.finish()
        self._thread.join(self._deadline + CLOSE_S - time.monotonic())

    def _count_unsent(self) -> None:
        address, lost = self._settings.address, len(self._outbox.unsaved())
        if kept := len(self._outbox) - lost:
            logger.warning("%d events are saved, and go to %s at the next start.", kept, address)
        if lost:
            self.stats.dropped["events"] += lost
            logger.warning("%d events never reached %s.", lost, address)

    def finish(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + DRAIN_S)
        self._finishing.set()

    def write(self, result: FrameResult) -> None:
        for event in result.events:
            if not self._live:
                self._wait_for_fewer_than(self._settings.buffer)
            self._outbox.put(event)

    def _message(self, event: Event) -> Message:
        topic = f"{self._root}/sources/{topic_level(event.source)}/events"
        return Message(topic, self._payload(event_record(event)))

    def _payload(self, record: dict[str, Any]) -> bytes:
        return msgspec.json.encode({"device": self._device, **record})

    def _wait_for_fewer_than(self, count: int) -> None:
        with self._outbox.changed:
            while len(self._outbox) >= count:
                if not self._outbox.changed.wait(_PATIENCE_S):
                    reason = self.stats.error or f"{self._settings.address} does not answer"
                    self._deadline = time.monotonic()
                    raise ActedgeError(f"Cannot send events to the MQTT broker: {reason}.")

    def _run(self) -> None:
        delay_s = _FIRST_RETRY_S
        while True:
            began = time.monotonic()
            try:
                self._connection()
                return
            except Exception as error:
                self.stats.fail(ConnectionError(f"{self._settings.address}: {error}"))
            self._in_flight.clear()
            if time.monotonic() - began > 2 * _LONGEST_RETRY_S:
                delay_s = _FIRST_RETRY_S
            if self._finishing.wait(delay_s):
                if not self._outbox or time.monotonic() > self._deadline:
                    return
                time.sleep(_FIRST_RETRY_S)
            delay_s = min(2 * delay_s, _LONGEST_RETRY_S)

    def _connection(self) -> None:
        """One connection, until the run ends or it breaks."""
        answers: list[ReasonCode] = []
        client = self._client()
        client.on_connect = lambda _, __, ___, reason, ____: answers.append(reason)
        client.connect(*self._settings.broker[:2], self._settings.keepalive_s)
        published: _Published = {}
        while time.monotonic() < self._deadline:
            failure = client.loop(_POLL_S)
            if answers and answers[0].is_failure:
                raise ConnectionError(f"it refused the connection ({answers[0]})")
            if failure:
                # A broker closes a connection when another comes with the same client id.
                twin = f" Is another device named {self._device}?" if answers and self._live else ""
                raise ConnectionError(error_string(failure) + twin)
            if not answers:
                continue
            self.stats.succeed()
            ending = self._finishing.is_set() and not self._outbox
            if self._live:
                self._send_statuses(client, published, ending)
            self._send_events(client)
            if ending and not self._in_flight:
                client.disconnect()
                return

    def _client(self) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, self._client_id)
        client.on_publish = lambda _, __, number, ___, ____: self._acknowledge(number)
        if user := self._settings.broker.user:
            client.username_pw_set(user, self._settings.password)
        if self._tls:
            client.tls_set_context(self._tls)
        if self._live:
            will = self._payload({"state": "offline", "reason": "connection lost"})
            client.will_set(f"{self._root}/status", will, qos=1, retain=True)
        return client

    def _acknowledge(self, number: int) -> None:
        if message := self._in_flight.pop(number, None):
            self._outbox.remove(message)

    def _send_events(self, client: Client) -> None:
        for message in self._outbox.first(_WINDOW):
            if len(self._in_flight) < _WINDOW and message not in self._in_flight.values():
                self._in_flight[client.publish(message.topic, message.payload, qos=1).mid] = message

    def _send_statuses(self, client: Client, published: _Published, ending: bool) -> None:
        records = {
            source: each.summary() | ({"state": "stopped"} if ending else {})
            for source, each in list(self._status.sources.items())
        }
        former = self._outbox.former_sources
        records = {name: SourceStatus(name, "stopped").summary() for name in former} | records
        if former and published.keys() >= set(former) and None not in self._in_flight.values():
            self._outbox.forget_sources()
        stopped = {"state": "offline", "reason": "stopped"}
        device = stopped if ending else {"state": "online", **self._status.health()}
        now = time.monotonic()
        for source, record in [*records.items(), (None, device)]:
            gist = {key: value for key, value in record.items() if key not in _COUNTS}
            sent, when = published.get(source, (None, now))
            if gist != sent or now - when > _STATUS_EVERY_S:
                published[source] = gist, now
                below = "" if source is None else f"/sources/{topic_level(source)}"
                payload = self._payload(record | {"unix_s": round(time.time(), 3)})
                info = client.publish(f"{self._root}{below}/status", payload, qos=1, retain=True)
                self._in_flight[info.mid] = None


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    files = ", ".join(filter(None, (settings.ca_file, settings.cert_file, settings.key_file)))
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            # Without a password, OpenSSL would ask for an encrypted key's on the terminal.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise ActedgeError(
            f"Cannot load the MQTT certificates ({files}): {error.strerror}. "
            "They must be PEM files, and the key must have no password."
        ) from error
    return context
