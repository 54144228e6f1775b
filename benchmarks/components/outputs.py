"""What each output of a live run costs."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np

from actedge.runtime import Event, FrameResult, People
from actedge.runtime.outputs import (
    EvidenceSettings,
    HttpSettings,
    MqttSettings,
    OutputSettings,
    open_outputs,
)
from actedge.runtime.video import Frame
from actedge.scenes import LABELS, Scene

_FPS, _SECONDS, _SIZE_HW = 10, 8, (1080, 1920)
_DISTINCT_FRAMES = 20
_EVENT_FRAME = 40
# In a process of its own, so that a browser's work is not counted.
_WATCHER = """
import re, sys, urllib.request
after = 0
while True:
    body = urllib.request.urlopen(f"{sys.argv[1]}/view?side=640&after={after}").read()
    after = int(re.search(rb'"after":(\\d+)', body)[1])
"""


def main(parser: ArgumentParser) -> None:
    parser.add_argument("--mqtt", metavar="URL", help="a broker of yours; without it, no MQTT row")
    parser.add_argument("--cameras", type=int, default=1)
    arguments = parser.parse_args()
    url, cameras = arguments.mqtt, [f"camera {number}" for number in range(arguments.cameras)]
    footage = _footage()
    print(
        "| Output | `write`, median µs | CPU ms a frame, all threads | Dropped |\n|---|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder  # For the MQTT outbox.
        evidence = OutputSettings(evidence=EvidenceSettings(folder=f"{folder}/clips"))
        http = OutputSettings(http=HttpSettings(listen=0))
        rows = {
            "None": OutputSettings(),
            "Events and tubes": OutputSettings(events=f"{folder}/e", tubes=f"{folder}/t"),
            "Frames": OutputSettings(frames=f"{folder}/f"),
            **({"MQTT": OutputSettings(mqtt=MqttSettings(url=url, device="bench"))} if url else {}),
            "HTTP, nobody watching": http,
            "HTTP, preview open": http,
            "Evidence, no event": evidence,
            "Evidence, one clip": evidence,
            "Video": OutputSettings(video=f"{folder}/v.mp4"),
        }
        for name, settings in rows.items():
            cost = _measure(settings, footage, cameras, "no event" not in name, "open" in name)
            print(f"| {name} | {cost} |", flush=True)
        (clip,) = Path(folder, "clips").iterdir()
        print(f"\nThe clip is {clip.stat().st_size / 1024:.0f} KiB.")


def _footage() -> list[tuple[Frame, People]]:
    scene = Scene(300_000, duration_s=_DISTINCT_FRAMES / _FPS, size_hw=_SIZE_HW, people=3)
    footage = []
    for index, time_s in enumerate(scene.times(_FPS)):
        truth = scene.truth(time_s)
        keypoints = np.pad(truth.keypoints, [(0, 0), (0, 0), (0, 1)], constant_values=1)
        actions = np.eye(len(LABELS), dtype=np.float32)[truth.labels]
        scores = np.ones(len(truth.ids), np.float32)
        people = People(truth.ids, truth.boxes_xyxy, scores, keypoints, actions, tuple(LABELS))
        footage.append((Frame(index, time_s, _SIZE_HW, scene.render(time_s)), people))
    return footage


def _measure(
    settings: OutputSettings,
    footage: list[tuple[Frame, People]],
    cameras: list[str],
    with_event: bool,
    watched: bool,
) -> str:
    """Cameras at their own pace. Closing is counted, since it finishes what was queued."""
    writes_s = []
    with ExitStack() as stack:
        outputs = stack.enter_context(open_outputs(settings, live=True, sources=cameras))
        if watched:
            watcher = subprocess.Popen([sys.executable, "-c", _WATCHER, str(outputs.url)])
            stack.enter_context(watcher)
            stack.callback(watcher.kill)
            time.sleep(1)
        began_cpu = time.process_time()
        for index, (number, name) in product(range(_FPS * _SECONDS), enumerate(cameras)):
            frame, people = footage[(index + number) % len(footage)]
            time_s = index / _FPS
            due = with_event and (index, number) == (_EVENT_FRAME, 0)
            events = [Event("start", name, time_s, 0, LABELS[0], 1.0)] if due else []
            result = FrameResult(
                name, index, time_s, _SIZE_HW, people, [], events, 0, frame, time.time()
            )
            began = time.thread_time()
            outputs.write(result)
            writes_s.append(time.thread_time() - began)
            if name == cameras[-1]:
                time.sleep(1 / _FPS)
    cpu_ms = 1000 * (time.process_time() - began_cpu) / len(writes_s)
    dropped = sum(stats.dropped.total() for stats in outputs.status.output_stats)
    return f"{1e6 * median(writes_s):.0f} | {cpu_ms:.2f} | {dropped / len(writes_s):.0%}"
