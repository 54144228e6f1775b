"""What the self-checks found, kept for as long as the backend and the device stay the same."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from ...common.errors import ActedgeError
from ...common.files import replacing
from ...engines import Backend, cache_dir
from .forms import Fallback


class _Findings(msgspec.Struct):
    chosen: str | None = None
    refused: dict[str, Fallback] = {}


class CheckCache:
    """The form that runs and those that were refused, by name. Each change is saved at once."""

    def __init__(self, backend: Backend, subject: object) -> None:
        key = hashlib.sha256(msgspec.json.encode([backend.fingerprint, subject])).hexdigest()
        self._backend = backend
        self._path = cache_dir() / "checked" / f"{key[:32]}.json"
        try:
            found = msgspec.json.decode(self._path.read_bytes(), type=_Findings)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            found = _Findings()
        self.chosen, self.refused = found.chosen, found.refused

    def choose(self, form: str | None) -> None:
        self.chosen = form
        # With a read-only cache, the check simply runs at every start.
        with suppress(ActedgeError, OSError), replacing(self._path) as scratch:
            scratch.write_bytes(msgspec.json.encode(_Findings(self.chosen, self.refused)))

    def refuse(self, *fallbacks: Fallback) -> None:
        self.refused |= {fallback.refused: fallback for fallback in fallbacks}
        self.choose(None)

    def clear(self) -> None:
        self.refused = {}
        self.choose(None)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """An engine that had to be built again is not the one that was checked."""
        builds = self._backend.builds
        try:
            yield
        finally:  # Ctrl-C too leaves the new engine in the cache.
            if self._backend.builds > builds:
                self.choose(None)
