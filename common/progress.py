"""How long steps tell their caller where they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

# Takes the name of the task in hand, how many of its steps are done, and how many it has.
Progress: TypeAlias = Callable[[str, int, int], None]


def no_progress(task: str, done: int, total: int) -> None:
    """For callers that show nothing."""
