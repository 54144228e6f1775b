"""What every output is given, and what it must offer."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from ..results import FrameResult
from .status import Status


@dataclass(frozen=True)
class RunContext:
    live: bool
    sources: Sequence[str]
    status: Status
    began_unix_s: float
    # The longest that a `start` event can come after its time.
    event_delay_s: float


class BaseOutput(AbstractContextManager[Any]):
    wants_ids = False  # Whether events have an `id` in a run on files too.

    @abstractmethod
    def write(self, result: FrameResult) -> None:
        """In a live run, this must neither wait nor fail: hand the work to a `Worker`."""

    def finish(self) -> None:
        """A live run is over. Start closing without waiting, so that all close side by side."""

    def cut_short(self) -> None:
        """A run on files is being stopped. Its results must not replace finished ones."""
