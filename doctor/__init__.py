"""What a machine has and lacks. Importing this needs nothing but the standard library."""

from .examination import diagnose, examine
from .findings import Check, Report

__all__ = ["Check", "Report", "diagnose", "examine"]
