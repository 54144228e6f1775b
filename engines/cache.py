"""Files that are slow to make and safe to lose."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """The folder for engines and downloads. It may not exist yet."""
    chosen = os.environ.get("ACTEDGE_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("actedge")
