"""The events that a broker has yet to acknowledge: in memory, and for a live run on disk too."""

from __future__ import annotations

import logging
import math
import sqlite3
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path

import msgspec

from ...results import Event
from ..files.append import set_aside
from ..open_events import OpenEvents, missing_ends
from ..records import event_line
from ..status import OutputStats
from ..worker import CLOSE_S

logger = logging.getLogger(__name__)

# A `start` is saved before it is sent, or a crash could leave it open for good. But an alarm
# waits no longer than this for a slow disk.
_DISK_WAIT_S = 0.5
_RETRY_S = 1.0
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;  -- Without a shared-memory file, a full disk can still be read.
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 64;
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, topic TEXT, payload BLOB);
CREATE TABLE IF NOT EXISTS state (id INTEGER PRIMARY KEY, open_events BLOB, sources BLOB);
"""


@dataclass(eq=False)
class Message:
    topic: str
    payload: bytes
    row: int | None = None  # On disk.
    made_s: float = field(default_factory=time.monotonic)


class Outbox:
    """Keeps the newest `room` messages. `changed` guards them, and tells of every change."""

    def __init__(self, room: int, stats: OutputStats, encode: Callable[[Event], Message]) -> None:
        self.changed = threading.Condition()
        # An earlier run's sources that this one lacks, whose retained status is out of date.
        self.former_sources: list[str] = []
        self._room, self._stats, self._encode = room, stats, encode
        self._messages: OrderedDict[Message, None] = OrderedDict()
        self._dirty = True

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, event: Event) -> None:
        with self.changed:
            self._messages[self._encode(event)] = None
            self._touch()

    def first(self, count: int) -> list[Message]:
        with self.changed:
            return list(islice(self._messages, count))

    def remove(self, message: Message) -> None:
        with self.changed:
            self._messages.pop(message, None)
            self._touch()

    def forget_sources(self) -> None:
        with self.changed:
            self.former_sources = []
            self._touch()

    def unsaved(self) -> list[Message]:
        with self.changed:
            return [*takewhile(lambda message: message.row is None, reversed(self._messages))][::-1]

    def _touch(self) -> None:
        while len(self._messages) > self._room:
            self._messages.popitem(last=False)
            self._stats.drop("events")
        self._dirty = True
        self.changed.notify_all()


class SavedOutbox(Outbox):
    """A thread copies it to SQLite, so that neither inference nor an alarm depends on the disk.

    It begins with what the last run left unsent, and the ends of the events that it left open.
    """

    def __init__(
        self,
        room: int,
        stats: OutputStats,
        encode: Callable[[Event], Message],
        path: Path,
        sources: Iterable[str],
        began_unix_s: float,
    ) -> None:
        super().__init__(room, stats, encode)
        self.disk = OutputStats("outbox")
        self._path, self._sources, self._began_unix_s = path, list(sources), began_unix_s
        self._open = OpenEvents()
        self._database: sqlite3.Connection | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="outbox", daemon=True)

    def __enter__(self) -> SavedOutbox:
        self._save()  # Now, so that what is left goes before anything new.
        self._thread.start()
        for other in sorted(set(self._path.parent.glob("*.sqlite")) - {self._path}):
            _report_stranded(other)
        return self

    def __exit__(self, *_: object) -> None:
        with self.changed:
            self._closing.set()
            self._touch()
        self._thread.join(CLOSE_S / 3)

    def put(self, event: Event) -> None:
        with self.changed:
            self._open.add(event)
            super().put(event)

    def first(self, count: int) -> list[Message]:
        due_s = math.inf if self.disk.error else time.monotonic() - _DISK_WAIT_S
        return list(takewhile(lambda each: each.row or each.made_s <= due_s, super().first(count)))

    def _run(self) -> None:
        last = False
        while not last:
            with self.changed:
                self.changed.wait_for(lambda: self._dirty or self._closing.is_set())
                last = self._closing.is_set()
            self._save()
            if self.disk.error:
                self._closing.wait(_RETRY_S)
        if self._database:
            self._database.close()

    def _save(self) -> None:
        try:
            self._database = self._database or self._load()
            self._write(self._database)
            self.disk.succeed()
        except (OSError, sqlite3.Error) as error:
            self._dirty = True
            self.disk.fail(OSError(f"{self._path}: {error}"))
            if type(error) is sqlite3.DatabaseError:  # It is damaged. Other errors are subclasses.
                self._start_anew()

    def _start_anew(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
        with suppress(OSError):
            set_aside(self._path)
            Path(f"{self._path}-wal").unlink(missing_ok=True)
        for message in Outbox.first(self, self._room):
            message.row = None

    def _load(self) -> sqlite3.Connection:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path.touch(0o600)  # SQLite gives its log the same mode.
        # Another run that is starting may be looking for stranded events in it.
        database = sqlite3.connect(self._path, timeout=_DISK_WAIT_S, check_same_thread=False)
        try:
            database.executescript(_SCHEMA)
            rows = database.execute("SELECT topic, payload, id FROM messages ORDER BY id")
            left = [Message(*row) for row in rows]
            state = database.execute("SELECT open_events, sources FROM state").fetchone()
        except sqlite3.Error:
            database.close()
            raise
        starts, sources = state or (b"", b"[]")
        if left:
            logger.info("%d events from the last run are waiting for the broker.", len(left))
        left += map(self._encode, missing_ends(starts.splitlines(), self._began_unix_s))
        with self.changed:
            self._messages = OrderedDict.fromkeys([*left, *self._messages])
            self.former_sources = [
                name for name in msgspec.json.decode(sources) if name not in self._sources
            ]
            self._touch()
        return database

    def _write(self, database: sqlite3.Connection) -> None:
        with self.changed:
            self._dirty = False
            new, starts = self.unsaved(), list(self._open)
            oldest = next((message.row for message in self._messages), None)
            sources = msgspec.json.encode([*self._sources, *self.former_sources])
        with database:
            database.execute("DELETE FROM messages WHERE id < ?", [oldest or math.inf])
            insert = "INSERT INTO messages (topic, payload) VALUES (?, ?)"
            rows = [database.execute(insert, (each.topic, each.payload)).lastrowid for each in new]
            state = b"".join(map(event_line, starts)), sources
            database.execute("REPLACE INTO state VALUES (1, ?, ?)", state)
        with self.changed:
            for message, row in zip(new, rows, strict=True):
                message.row = row


def _report_stranded(path: Path) -> None:
    """Name the unsent events in another outbox. One that a run is using is locked, and passed."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=0)) as database:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        count, topic = database.execute("SELECT count(*), min(topic) FROM messages").fetchone()
        if count:
            logger.warning(
                "%d events for %s were never sent, and wait in %s. To send them, run once with the "
                "broker, prefix and device of that time. To drop them, delete the file.",
                count,
                topic.rpartition("/sources/")[0],
                path,
            )
