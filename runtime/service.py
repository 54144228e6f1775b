"""Running as a service: an orderly stop on a signal, and signs of life for systemd."""

from __future__ import annotations

import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_BEAT_S = 1.0
# `timeout` signals the process and then its group, and wrappers pass on a Ctrl-C that it also got.
_ECHO_S = 0.5


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """The first SIGTERM or Ctrl-C calls `stop`, and joins the list. A second one interrupts."""
    received: list[int] = []
    first_s = 0.0

    def handle(number: int, _: object) -> None:
        nonlocal first_s
        if not received:
            first_s = time.monotonic()
            received.append(number)
            stop()
        elif time.monotonic() - first_s > _ECHO_S:
            raise KeyboardInterrupt

    with ExitStack() as restore:
        for number in _SIGNALS:
            restore.callback(signal.signal, number, signal.signal(number, handle))
        yield received


class Watchdog:
    """Speaks sd_notify(3) where systemd listens, and does nothing elsewhere."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._due_s = 0.0

    def ready(self) -> None:
        self._send(b"READY=1")

    def beat(self) -> None:
        if self._address and (now_s := time.monotonic()) >= self._due_s:
            self._due_s = now_s + _BEAT_S
            self._send(b"WATCHDOG=1")

    def _send(self, message: bytes) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message, socket.MSG_DONTWAIT, self._address)
