"""Questions put to libraries, each in a process of its own: a broken one can crash or hang.

This file is also the script that those processes run, so it has no relative imports.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

Facts: TypeAlias = dict[str, Any]

# TensorRT's libraries take a long time to load from an SD card.
TIMEOUT_S = 120
_LAST_WORDS = 160  # In characters.


@dataclass(frozen=True)
class Answer:
    """What a probe learnt before it ended, and why it ended early if it did."""

    facts: Facts
    error: str | None = None
    missing: bool = False  # The library is not there at all.
    crash: str | None = None  # How the process died, even if it had answered by then.


def ask(probe: str, *arguments: str) -> Answer:
    command = [sys.executable, __file__, probe, *arguments]
    try:
        ended = subprocess.run(command, capture_output=True, timeout=TIMEOUT_S, check=False)
    except subprocess.TimeoutExpired:
        return Answer({}, f"it gave no answer in {TIMEOUT_S} s")
    if (answer := ended.stdout.rpartition(b"\n")[2]).startswith(b'{"facts"'):
        return Answer(**json.loads(answer), crash=_death(ended) if ended.returncode else None)
    crash = _death(ended)
    return Answer({}, f"it crashes Python ({crash})", crash=crash)


def _death(ended: subprocess.CompletedProcess[bytes]) -> str:
    """With the end of what it printed, which is where a failed assertion is."""
    code = ended.returncode
    cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    said = " ".join(ended.stderr.decode(errors="replace").split())
    said = said if len(said) <= _LAST_WORDS else f"...{said[-_LAST_WORDS:]}"
    return f"{cause}: {said}" if said else str(cause)


class _Missing(Exception):
    pass


def _load(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise _Missing from None
        raise


def module(facts: Facts, name: str) -> None:
    facts["version"] = _load(name).__version__


def modules(facts: Facts, *names: str) -> None:
    for name in names:
        try:
            _load(name)
        except Exception as error:
            facts[name] = _reason(error)


def present(facts: Facts, *names: str) -> None:
    facts.update({name: find_spec(name) is not None for name in names})


def opencv(facts: Facts) -> None:
    if (spec := find_spec("cv2")) and spec.submodule_search_locations:
        site = Path(spec.submodule_search_locations[0]).parent
        wheels = sorted(site.glob("opencv_*.dist-info"))
        facts["wheels"] = [wheel.name.partition("-")[0].replace("_", "-") for wheel in wheels]
        facts["site"] = str(site)
        facts["in_environment"] = site.is_relative_to(sys.prefix)
    cv2 = _load("cv2")
    facts["version"] = cv2.__version__
    facts["gstreamer"] = bool(re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()))


def pyav(facts: Facts) -> None:
    av = _load("av")
    facts["version"] = av.__version__
    facts["codecs"] = sorted({"h264", "hevc", "mjpeg"} & set(av.codecs_available))
    facts["cuda"] = "cuda" in _load("av.codec.hwaccel").hwdevices_available()


def session(facts: Facts) -> None:
    onnxruntime = _load("onnxruntime")
    example = _load("onnxruntime.datasets").get_example("sigmoid.onnx")
    onnxruntime.InferenceSession(example, providers=["CPUExecutionProvider"])
    facts["version"] = onnxruntime.__version__


def nvdec(facts: Facts) -> None:
    ctypes.CDLL("nvcuvid.dll" if sys.platform == "win32" else "libnvcuvid.so.1")


def cuda(facts: Facts) -> None:
    bindings = _load("cuda.bindings")
    driver = _load("cuda.bindings.driver")
    facts["bindings"] = bindings.__version__

    def checked(function: Callable[..., Any], *arguments: object) -> Any:
        status, *results = function(*arguments)
        if int(status):
            raise RuntimeError(status.name)
        return results[0] if results else None

    version = checked(driver.cuDriverGetVersion)
    facts["driver"] = [version // 1000, version % 1000 // 10]
    checked(driver.cuInit, 0)
    name = checked(driver.cuDeviceGetName, 256, checked(driver.cuDeviceGet, 0))
    facts["device"] = name.partition(b"\0")[0].decode()


def start_up(facts: Facts) -> None:
    importlib.import_module("actedge.runtime.outputs")
    backend = importlib.import_module("actedge.engines").open_backend()
    facts["backend"] = f"{backend.name} {backend.version} on {backend.device}"
    backend.close()


def reference(facts: Facts, folder: str) -> None:
    """What `verify` is about to ask of ONNX Runtime."""
    bundle = importlib.import_module("actedge.runtime").Bundle(folder)
    importlib.import_module("actedge.evaluate.parity.verification").try_reference(bundle)


def _reason(error: Exception) -> str:
    if isinstance(error, _Missing):
        return "not installed"
    return " ".join(str(error).split())[:500] or type(error).__name__


def _answer(probe: str, *arguments: str) -> None:
    # Libraries print as they load, so from here on the answer has standard output to itself.
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    answer: dict[str, Any] = {"facts": {}}
    try:
        globals()[probe](answer["facts"], *arguments)
    except Exception as error:  # A package that loads native libraries can raise anything.
        answer |= {"error": _reason(error), "missing": isinstance(error, _Missing)}
    with output:
        output.write("\n" + json.dumps(answer))


if __name__ == "__main__":
    _answer(*sys.argv[1:])
