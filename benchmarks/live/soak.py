"""`actedge run` with cameras, rules and outputs, while its memory is watched from outside."""

from __future__ import annotations

import os
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cameras import RtspCamera, free_port, write_camera_clip
from tests.support.mosquitto import Mosquitto

# Small, quick cameras, so that a million frames take under half an hour.
_CAMERAS, _SIZE_HW, _FPS = 2, (144, 256), 350
_SAMPLE_S = 5
_SAMPLES_BETWEEN_FAULTS = 6
_CONFIG = """
[rules.left]
zones = ["left"]
[outputs]
frames = "/dev/null"
tubes = "tubes.json"
events = "events.jsonl"
mqtt.url = "{broker}"
http.listen = {port}
evidence = {{ folder = "clips", quota_mib = 4, before_s = 1, after_s = 1 }}
"""
_SOURCE = """
[sources.camera{number}]
url = "{url}"
zones.left = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]
"""


def run(bundle: Path, folder: Path, frames: int) -> None:
    port, samples = free_port(), []
    os.environ["XDG_STATE_HOME"] = str(folder.absolute())  # For the MQTT outbox.
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(folder))
        config = _CONFIG.format(broker=broker.url, port=port)
        for number in range(_CAMERAS):
            clip = write_camera_clip(folder / f"{number}.mp4", _SIZE_HW, _FPS, seed=number)
            camera = stack.enter_context(RtspCamera(clip))
            config += _SOURCE.format(number=number, url=camera.url)
        (folder / "site.toml").write_text(config)
        command = ["-m", "actedge.cli", "run", str(bundle), "--config", str(folder / "site.toml")]
        child = stack.enter_context(subprocess.Popen([sys.executable, *command]))
        stack.callback(child.terminate)
        process, done, start_s = psutil.Process(child.pid), 0.0, time.monotonic()
        time.sleep(_SAMPLE_S)
        while done < frames:
            time.sleep(_SAMPLE_S)
            totals = _totals(port)
            done = totals["actedge_frames"]
            # Without the libraries' pages, which the kernel may drop, and so hide a leak.
            memory = process.memory_info()
            mib = (memory.rss - memory.shared) / 2**20
            samples.append((done, mib, process.num_threads(), process.num_fds()))
            print(f"{done:9.0f} frames {mib:7.1f} MiB", file=sys.stderr)
            if len(samples) % _SAMPLES_BETWEEN_FAULTS == 0:
                camera.kill()
                camera.start()

    def around(low: float, high: float) -> list[float]:
        part = [sample for sample in samples if low <= sample[0] / done <= high]
        return [median(column) for column in zip(*part, strict=True)][1:]

    early, late = around(0.05, 0.1), around(0.95, 1)
    print(
        f"{done:,.0f} frames in {(time.monotonic() - start_s) / 60:.0f} minutes, with "
        f"{totals['actedge_dropped_frames']:,.0f} dropped, {totals['actedge_events']:,.0f} events "
        f"and {len(samples) // _SAMPLES_BETWEEN_FAULTS} restarts of a camera.\n"
        f"From 5-10% of the way to the last 5%: {early[0]:.1f} to {late[0]:.1f} MiB "
        f"({late[0] / early[0] - 1:+.1%}), {early[1]:.0f} to {late[1]:.0f} threads, "
        f"{early[2]:.0f} to {late[2]:.0f} open files. Most: {max(s[1] for s in samples):.1f} MiB."
    )


def _totals(port: int) -> dict[str, float]:
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {family.name: sum(sample.value for sample in family.samples) for family in families}
