"""What an output has dropped and how often it has failed: counted always, logged sparingly."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import Counter

from ...common.secrets import redact

logger = logging.getLogger(__name__)

# A fault that lasts is logged after a minute, two more, four more, and in the end once an hour.
_FIRST_SILENCE_S, _LONGEST_SILENCE_S = 60, 3600


class Tally:
    """Safe to use from any thread. `kinds` are the things that this output can drop."""

    def __init__(self, name: str, *kinds: str) -> None:
        self.name = name
        self.dropped = Counter(dict.fromkeys(kinds, 0))
        self.failures = 0
        # Why the output is failing now, if it is.
        self.error: str | None = None
        self._error_logged = False
        self._silences: dict[str, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def drop(self, kind: str, count: int = 1) -> None:
        with self._lock:
            self.dropped[kind] += count
        if count and self._due(kind):
            logger.warning(
                "The %s output is dropping %s: %d so far.", self.name, kind, self.dropped[kind]
            )

    def fail(self, error: Exception) -> None:
        self.error = redact(str(error) or type(error).__name__)
        with self._lock:
            self.failures += 1
        if self._due("failures"):
            self._error_logged = True
            logger.warning("The %s output failed, and will try again: %s", self.name, self.error)

    def succeed(self) -> None:
        self.error = None
        if self._error_logged:
            self._error_logged = False
            logger.info("The %s output works again.", self.name)

    def _due(self, subject: str) -> bool:
        now = time.monotonic()
        until, silence_s = self._silences.get(subject, (-math.inf, 0))
        if now < until:
            return False
        lasting = now < until + silence_s
        silence_s = min(2 * silence_s, _LONGEST_SILENCE_S) if lasting else _FIRST_SILENCE_S
        self._silences[subject] = now + silence_s, silence_s
        return True
