"""The events that have started and not ended, so that a restart can end what a crash left open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from ..results import Event
from .names import digest
from .records import TracedEvent

_TAIL_BYTES = 16 * 2**20  # About 80,000 events, so that a log of years does not delay a start.
_decode = msgspec.json.Decoder(TracedEvent).decode


class OpenEvents:
    def __init__(self) -> None:
        self._starts: dict[tuple[object, ...], list[TracedEvent]] = {}

    def __iter__(self) -> Iterator[TracedEvent]:
        return (start for starts in self._starts.values() for start in starts)

    def add(self, event: Event) -> None:
        key = event.source, event.track, event.label, event.rule, event.zone, event.stage
        if event.type == "start" and isinstance(event, TracedEvent) and event.id:
            self._starts.setdefault(key, []).append(event)
        elif event.type == "end" and key in self._starts:
            # The latest, since every run counts its tracks from the beginning.
            self._starts[key].pop()
            if not self._starts[key]:
                del self._starts[key]


def missing_ends(lines: Iterable[bytes], now_unix_s: float) -> list[TracedEvent]:
    """An `end` for each `start` among these JSON lines that has none, alike in every output."""
    starts = OpenEvents()
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # A power failure cuts a line.
            starts.add(_decode(line))
    ends = []
    for start in starts:
        # A board without a battery can wake with its clock behind.
        since_s = 0.0 if start.unix_s is None else max(0.0, now_unix_s - start.unix_s)
        ends.append(
            replace(
                start,
                type="end",
                time_s=start.time_s + since_s,
                unix_s=start.unix_s and start.unix_s + since_s,
                reason="interrupted",
                id=digest(start.id.encode()),
                clip=None,
            )
        )
    return ends


def last_lines(log: Path) -> list[bytes]:
    """The end of a log, reaching back into the file that logrotate last moved away."""
    tail = b""
    for path in (log, Path(f"{log}.1")):
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - max(0, _TAIL_BYTES - len(tail))))
            tail = file.read() + b"\n" + tail
    return tail.splitlines()
