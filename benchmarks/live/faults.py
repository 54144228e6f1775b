"""Of four cameras, one is killed, one frozen and one resized, several times over."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from actedge.cli.display import table
from actedge.runtime import FrameResult, Pipeline
from tests.support.cameras import RtspCamera, write_camera_clip

_FPS = 25
# Of unequal lengths, so that the cameras return at different points of the back-off.
_OUTAGES_S = (3.0, 4.3, 5.7, 8.1, 12.4)
_RECOVERY_S = 7.0
_FAULTY = ("killed", "frozen", "resized")


def run(bundle: Path, folder: Path) -> None:
    clips = [
        write_camera_clip(folder / f"{size_hw[0]}.mp4", size_hw, _FPS)
        for size_hw in ((360, 640), (720, 1280))
    ]
    # When each camera really went and returned, and when that was reported.
    happened: dict[tuple[str, str], list[float]] = defaultdict(list)
    reported: dict[tuple[str, str], list[float]] = defaultdict(list)
    latencies_ms: list[float] = []

    def play_faults() -> None:
        killed, frozen, resized = (cameras[name] for name in _FAULTY)
        for number, outage_s in enumerate(_OUTAGES_S, 1):
            time.sleep(_RECOVERY_S)
            resized.clip = clips[number % 2]
            for name, fail in zip(_FAULTY, (killed.kill, frozen.freeze, resized.kill), strict=True):
                happened[name, "offline"].append(time.monotonic())
                fail()
            resized.start()
            happened["resized", "online"].append(time.monotonic())
            time.sleep(outage_s)
            for name, mend in (("frozen", frozen.thaw), ("killed", killed.start)):
                mend()
                happened[name, "online"].append(time.monotonic())
        time.sleep(_RECOVERY_S)
        pipeline.stop()

    with ExitStack() as stack:
        cameras = {name: stack.enter_context(RtspCamera(clips[0])) for name in (*_FAULTY, "sound")}
        pipeline = stack.enter_context(Pipeline(bundle, for_cameras=True))
        results = pipeline.run({name: camera.url for name, camera in cameras.items()})
        threading.Thread(target=play_faults, daemon=True).start()
        sound: FrameResult | None = None
        for result in results:
            for event in result.events:
                reported[result.source, event.type].append(time.monotonic())
            if result.source == "sound" and result.is_frame:
                sound = result
                latencies_ms.append(result.latency_ms)

    def delays(name: str, kind: str) -> str:
        seen = reported[name, kind][kind == "online" :]  # But for the first connection.
        each = [after - before for before, after in zip(happened[name, kind], seen, strict=True)]
        return f"{np.median(each):.1f} / {max(each):.1f}"

    header = ["Camera", "Reported offline after, median / worst s", "Back after, median / worst s"]
    print(table(header, [[n, delays(n, "offline"), delays(n, "online")] for n in _FAULTY]))
    assert sound
    print(
        f"\nThe fourth camera: {len(latencies_ms)} frames, {sound.dropped} dropped, "
        f"{len(reported['sound', 'offline'])} outages, latency p99 "
        f"{np.percentile(latencies_ms, 99):.0f} ms and at worst {max(latencies_ms):.0f} ms."
    )
