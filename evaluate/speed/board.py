"""What a Jetson says about itself. On other machines each answer is None."""

from __future__ import annotations

import re
import shutil
import subprocess
from pathlib import Path

from ...engines.gpu import is_jetson

_MODEL = Path("/proc/device-tree/model")


def board_name() -> str | None:
    return _MODEL.read_text().strip("\0\n") if is_jetson() and _MODEL.exists() else None


def power_mode() -> str | None:
    if not shutil.which("nvpmodel"):
        return None
    answer = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, check=False)
    found = re.search(r"NV Power Mode:\s*(.+)", answer.stdout)
    return found[1].strip() if found else None
