"""The ways in for video other than PyAV's software decoders."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from .findings import Check, pip
from .probes import TIMEOUT_S, Answer, ask

# Elements, by the Debian and Ubuntu package that holds them.
_FOR_PIPELINES = {
    "videoconvert": "gstreamer1.0-plugins-base",
    "videoscale": "gstreamer1.0-plugins-base",
    "matroskamux": "gstreamer1.0-plugins-good",
}
_FOR_A_JETSON = {
    "nvv4l2decoder": "nvidia-l4t-gstreamer",
    "nvvidconv": "nvidia-l4t-gstreamer",
    "nvarguscamerasrc": "nvidia-l4t-gstreamer",
    "rtspsrc": "gstreamer1.0-plugins-good",
    "h264parse": "gstreamer1.0-plugins-bad",
}


def gstreamer_checks(on_jetson: bool) -> list[Check]:
    groups = {"GStreamer": ("gst: sources", _FOR_PIPELINES)}
    if on_jetson:
        groups["NVIDIA elements"] = ("CSI cameras and hardware decoding", _FOR_A_JETSON)
    tools = shutil.which("gst-inspect-1.0")
    checks = []
    for name, (purpose, elements) in groups.items():
        lacking = {} if tools else {"gst-inspect-1.0": "gstreamer1.0-tools"}
        lacking |= {e: package for e, package in elements.items() if not (tools and _exists(e))}
        if not lacking:
            checks.append(Check(name, "ok", ", ".join(elements)))
            continue
        found = f"lacks {', '.join(lacking) if tools else 'gst-inspect-1.0'}, for {purpose}"
        fix = f"sudo apt install {' '.join(dict.fromkeys(lacking.values()))}"
        if "nvidia-l4t-gstreamer" in fix:
            # A plug-in that failed to load once stays on the registry's blacklist.
            fix += " && rm -rf ~/.cache/gstreamer-1.0"
        checks.append(Check(name, "warn" if on_jetson else "note", found, fix))
    return checks


def nvdec_check(pyav: Answer) -> Check:
    if not pyav.facts.get("cuda"):
        fix = pip("install --force-reinstall --only-binary av av")
        return Check("NVDEC", "note", "this PyAV has no CUDA device", fix)
    if error := ask("nvdec").error:
        fix = "Install the driver's libnvidia-decode; in Docker, -e NVIDIA_DRIVER_CAPABILITIES=all"
        return Check("NVDEC", "note", error, fix)
    return Check("NVDEC", "ok", "the driver and PyAV offer it to --decoder hardware")


def camera_checks(root: Path) -> list[Check]:
    cameras = {f"/dev/{path.name}": path for path in sorted(root.glob("dev/video[0-9]*"))}
    if closed := [name for name, path in cameras.items() if not os.access(path, os.R_OK | os.W_OK)]:
        fix = 'sudo usermod -aG video "$USER", then log in again'
        return [Check("Cameras", "warn", f"this user cannot open {', '.join(closed)}", fix)]
    return [Check("Cameras", "ok", ", ".join(cameras))] if cameras else []


def _exists(element: str) -> bool:
    command = ["gst-inspect-1.0", "--exists", element]
    try:
        ended = subprocess.run(command, capture_output=True, timeout=TIMEOUT_S, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return ended.returncode == 0
