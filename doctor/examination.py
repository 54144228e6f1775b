"""Every check, in the order in which faults are best mended."""

from __future__ import annotations

import platform
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .decoders import camera_checks, gstreamer_checks, nvdec_check
from .findings import Check, Report
from .jetpack import JetPack, power_check
from .libraries import (
    PLAIN,
    extra_checks,
    numpy_check,
    onnxruntime_check,
    opencv_check,
    package_check,
    plain_check,
)
from .nvidia import driver_fix, gpu_checks
from .probes import Answer, ask

# An engine holds its network's weights, and those of a large YOWO take hundreds of MiB.
_CACHE_ROOM_BYTES = 2**30


def diagnose() -> Report:
    """Examine this machine and, if nothing is wrong with the parts, start the runtime."""
    report = examine()
    if not report.ok:
        return report
    started = ask("start_up")
    found = started.error or started.facts["backend"]
    return Report([*report.checks, Check("Backend", "fail" if started.error else "ok", found)])


def examine(root: Path = Path("/")) -> Report:
    """Check each part by itself. The system's files are looked for below `root`."""
    jetpack = JetPack.find(root)
    probes = [("module", "numpy"), ("opencv",), ("pyav",), ("session",)]
    with ThreadPoolExecutor() as pool:
        extras = pool.submit(extra_checks, jetpack)
        gstreamer = pool.submit(gstreamer_checks, jetpack is not None)
        answers = pool.map(lambda probe: ask(*probe), [*probes, ("modules", *PLAIN)])
    numpy, opencv, pyav, onnxruntime, plain = answers
    if numpy.error or plain.error or "platformdirs" in plain.facts:
        hardware = [Check("GPU and cache", "note", "not checked until the packages above load")]
    else:
        hardware = _hardware_checks(root, jetpack, pyav)
    on_gpu = any(check.name == "TensorRT" and check.status == "ok" for check in hardware)
    codecs = ", ".join(pyav.facts.get("codecs", ()))
    checks = [
        Check("System", "ok", f"{platform.system()} {platform.machine()}"),
        *(jetpack.checks() if jetpack else ()),
        Check("Python", "ok", f"{platform.python_version()}, {sys.executable}"),
        numpy_check(numpy, jetpack, opencv),
        opencv_check(opencv, jetpack, numpy),
        package_check("PyAV", "av", pyav, f", decoding {codecs} in software"),
        onnxruntime_check(onnxruntime, jetpack, on_gpu),
        plain_check(plain),
        *hardware,
    ]
    return Report([*checks, *gstreamer.result(), *camera_checks(root), *extras.result()])


def _hardware_checks(root: Path, jetpack: JetPack | None, pyav: Answer) -> list[Check]:
    """These use the engines package, which is safe to import once NumPy is known to load."""
    from ..engines import cache_dir
    from ..engines.gpu import has_driverless_gpu, has_nvidia_gpu
    from ..evaluate.speed.board import power_mode

    checks = [power_check(power_mode())] if jetpack else []
    if has_nvidia_gpu(root):
        checks += gpu_checks(root, jetpack)
        checks += [] if jetpack else [nvdec_check(pyav)]
    elif has_driverless_gpu(root):
        found = "no driver offers this machine's NVIDIA card, so networks run on the CPU"
        checks.append(Check("GPU", "warn", found, driver_fix(root, jetpack)))
    else:
        checks.append(Check("GPU", "note", "none is visible, so networks run on the CPU"))
    return [*checks, _cache_check(cache_dir().absolute())]


def _cache_check(folder: Path) -> Check:
    fix = "export ACTEDGE_CACHE=FOLDER"
    try:
        # The folder is not made here, where `sudo actedge doctor` would give it to root.
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        found = f"cannot write to {folder} ({error.strerror}), so engines are built at every start"
        return Check("Cache", "warn", found, fix)
    found = f"{folder}, with {free / 2**30:.1f} GiB free"
    if free < _CACHE_ROOM_BYTES:
        return Check("Cache", "warn", found, fix)
    return Check("Cache", "ok", found)
