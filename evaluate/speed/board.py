"""What a Jetson says about itself and its power. On other machines each answer is None."""

from __future__ import annotations

import re
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from ...engines.gpu import is_jetson

_MODEL = Path("/proc/device-tree/model")
_HWMON = Path("/sys/class/hwmon")
# Rails that feed all the others: a Thor's, and an Orin NX's or Nano's. An AGX Orin has no such
# rail, and its three are added up. jetson-stats (jtop/core/power.py) reads them in the same way.
_INPUT_RAILS = ("VIN", "VDD_IN")
_SAMPLE_S = 0.05


def board_name() -> str | None:
    return _MODEL.read_text().strip("\0\n") if is_jetson() and _MODEL.exists() else None


def power_mode() -> str | None:
    if not shutil.which("nvpmodel"):
        return None
    answer = subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, check=False)
    found = re.search(r"NV Power Mode:\s*(.+)", answer.stdout)
    return found[1].strip() if found else None


def power_w(hwmon: Path = _HWMON) -> float | None:
    """What the module draws now, or None where nothing says."""
    rails = {}
    for label in hwmon.glob("*/in[1-3]_label"):
        folder, channel = label.parent, label.name[2]
        with suppress(OSError, ValueError):  # A channel that is not wired cannot be read.
            if (folder / "name").read_text().startswith("ina"):
                millivolts = int((folder / f"in{channel}_input").read_text())
                milliamps = int((folder / f"curr{channel}_input").read_text())
                rails[label.read_text().strip()] = millivolts * milliamps / 1e6
    rails.pop("NC", None)
    total = next((rails[name] for name in _INPUT_RAILS if name in rails), sum(rails.values()))
    return total if rails else None


class EnergyMeter:
    """After its block, `joules` is what the module used in it, idle draw included."""

    joules: float | None = None

    def __init__(self, hwmon: Path = _HWMON) -> None:
        self._hwmon = hwmon
        self._samples_w: list[float] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="actedge-power", daemon=True)

    def __enter__(self) -> EnergyMeter:
        self._start_s = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        elapsed_s = time.monotonic() - self._start_s
        self._done.set()
        self._thread.join()
        self.joules = fmean(self._samples_w) * elapsed_s if self._samples_w else None

    def per_frame_mj(self, frames: int) -> float | None:
        return round(1000 * self.joules / frames, 1) if self.joules and frames else None

    def _sample(self) -> None:
        while (watts := power_w(self._hwmon)) is not None:
            self._samples_w.append(watts)
            if self._done.wait(_SAMPLE_S):
                return
