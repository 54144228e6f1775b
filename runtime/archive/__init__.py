"""Many videos, each with results of its own, in one process or over a Ray cluster."""

from .driver import Summary, process_archive
from .work import Outcome

__all__ = ["Outcome", "Summary", "process_archive"]
