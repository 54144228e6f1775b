"""What it changes to resize and crop as a GPU does, with the starter in FP32 on both sides.

The GPU's graphs run on ONNX Runtime here. The real footage is at most 768 pixels wide, which the
resizing reads in full, so it is also enlarged to 1080p and given a sensor's noise. There, both
backends read only some of the pixels, and are also compared with a filter that reads them all.
"""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

from actedge.engines import open_backend
from actedge.evaluate.parity.agreement import Agreement
from actedge.export import export_bundle
from actedge.runtime import Bundle
from actedge.runtime.bundle.model import Model
from actedge.runtime.people.chain import Chain
from actedge.runtime.preprocess.image_ops import DeviceImageOps, HostImageOps
from actedge.runtime.results import FrameResult, Image
from actedge.runtime.streams.scheduler import run_sources
from actedge.runtime.streams.ticks import TickClock
from actedge.runtime.video import VideoFile, write_video
from actedge.scenes import Scene

from ..console import TableRow

_FPS, _MOST_S = 10, 10
_NOISE = 4  # Grey levels.
# A fall is found by a `start` from this long before its window to this long after it.
_BEFORE_S, _AFTER_S = 1.0, 2.0


def agreement(data: Path, folder: Path) -> list[TableRow]:
    host, device = _chains(folder)
    real = sorted([*data.glob("actions/gmdcsa24/*.mp4"), *data.glob("videos/demo/*.mp4")])
    scenes = [Scene(300_000 + seed, size_hw=(1080, 1920)) for seed in range(4)]
    for scene in scenes:
        write_video(folder / f"{scene.seed}.mp4", map(scene.render, scene.times(_FPS)), _FPS)
    footage = {
        "real": real,
        "real, cut to upright": _remade(real, folder / "upright", _upright),
        "real, at 1080p": _remade(real, folder / "large", _enlarged),
        "real, upright at 1080p": _remade(real, folder / "tall", lambda i: _enlarged(_upright(i))),
        "generated at 1080p": [folder / f"{scene.seed}.mp4" for scene in scenes],
    }
    # A bundle of format 2 has the same networks, and is not thinned.
    full = Chain(host.manifest, host.models, HostImageOps(replace(host.manifest, format_version=2)))
    cases = [(name, "the host", host) for name in footage]
    cases += [(name, "every pixel", full) for name in footage if "1080p" in name]
    rows: list[TableRow] = []
    for name, against, reference in cases:
        found = Agreement()
        for path in footage[name]:
            found.add_run(_run(reference, path), _run(device, path))
        missed = "; ".join(found.shortfalls(host.manifest.budget)) or "met"
        shares = {
            "people matched": found.people_matched,
            "labels unchanged": found.labels_unchanged,
            "tubes unchanged": found.tubes_unchanged,
        }
        row = {title: f"{each.mean:.1%} of {each.count}" for title, each in shares.items()}
        oks = f"{found.keypoint_oks.mean:.4f}"
        rows.append(
            {"footage": name, "against": against, **row, "keypoint OKS": oks, "budget": missed}
        )
    return rows


def falls(data: Path, folder: Path) -> list[TableRow]:
    """On Le2i, whose windows are model-labelled."""
    clips = data / "actions/le2i"
    windows: dict[str, list[tuple[float, float]]] = {}
    for row in csv.DictReader((clips / "events.csv").read_text().splitlines()):
        spans = windows.setdefault(row["file"], [])
        spans += [(float(row["start"]), float(row["end"]))] if row["start"] else []
    rows: list[TableRow] = []
    for name, chain in zip(("host", "GPU's graphs"), _chains(folder), strict=True):
        found = starts = 0
        for file, spans in windows.items():
            events = (event for result in _run(chain, clips / file) for event in result.events)
            times_s = [e.time_s for e in events if (e.type, e.label) == ("start", "fall")]
            starts += len(times_s)
            found += sum(any(a - _BEFORE_S <= t <= b + _AFTER_S for t in times_s) for a, b in spans)
        share = f"{found} of {sum(map(len, windows.values()))}"
        rows.append({"pixels": name, "falls found": share, "false alarms": str(starts - found)})
    return rows


def _chains(folder: Path) -> tuple[Chain, Chain]:
    bundle = Bundle(export_bundle("starter", folder / "starter", precision="fp32").bundle)
    backend, manifest = open_backend("onnxruntime", threads=1), bundle.manifest
    models = {r: Model.load(bundle, r, m.reference, backend) for r, m in manifest.models.items()}
    host, device = HostImageOps(manifest), DeviceImageOps(bundle, backend)
    return Chain(manifest, models, host), Chain(manifest, models, device)


def _run(chain: Chain, path: Path) -> Iterator[FrameResult]:
    return run_sources(chain, [VideoFile(path)], 1)


def _remade(paths: Sequence[Path], folder: Path, change: Callable[[Image], Image]) -> list[Path]:
    """The start of each clip, changed and written as H.264."""
    for path in paths:
        clock = TickClock(_FPS, _MOST_S)
        frames = takewhile(lambda frame: frame.time_s < _MOST_S, VideoFile(path))
        ticks = (frame for frame in frames if clock.advance(frame.time_s, frame.size_hw).ticks)
        write_video(folder / path.name, (change(frame.image) for frame in ticks), _FPS)
    return [folder / path.name for path in paths]


def _upright(image: Image) -> Image:
    """The middle of the picture, at 3:4."""
    margin = max(image.shape[1] - image.shape[0] * 3 // 4, 0) // 2
    return np.ascontiguousarray(image[:, margin : image.shape[1] - margin])


def _enlarged(image: Image) -> Image:
    scale = 1080 / min(image.shape[:2])
    large = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    noise = cv2.randn(np.empty(large.shape, np.int16), np.zeros(3), np.ones(3) * _NOISE)
    return np.asarray(cv2.add(large, noise, dtype=cv2.CV_8U))
