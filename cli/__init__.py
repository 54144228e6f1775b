"""The `actedge` command: arguments in, calls out, tables printed."""

from .main import main

__all__ = ["main"]
