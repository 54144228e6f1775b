"""Timing the whole chain, from H.264 to results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from statistics import mean

import cv2
import msgspec
import numpy as np

from actedge.engines import BackendName, Resident, open_backend
from actedge.engines.protocol import Feed
from actedge.evaluate.speed.measure import peak_memory_mib
from actedge.runtime import Bundle
from actedge.runtime.bundle.loading import build_image_ops
from actedge.runtime.bundle.model import INPUT, NEXT, FunctionEngine, Model, Outputs, finish
from actedge.runtime.people.chain import Chain, Step
from actedge.runtime.preprocess.image_ops import HostImageOps
from actedge.runtime.streams.scheduler import run_sources
from actedge.runtime.timings import Timings

from ..timing import repeat_ms, settle
from ..worker import Rounds
from .clips import Looped
from .networks import forms_and_faults, load_model
from .scene_chain import SceneChain


def ours(bundle: str, backend: BackendName, clip: str, seconds: float) -> Rounds:
    opened, device = Bundle(bundle), open_backend(backend)
    models = {role: load_model(opened, role, device) for role in opened.manifest.models}
    pixels = build_image_ops(opened, device)
    facts = forms_and_faults(opened, models, pixels)
    chain = SceneChain(opened.manifest, models, pixels.ops, clip)
    return (each | facts for each in time_frames(chain, pipelined(chain, clip), backend, seconds))


def simple_loop(bundle: str, backend: BackendName, clip: str, seconds: float) -> Rounds:
    """One thing after another, with OpenCV's decoder and quickest resizing, and no linking."""
    opened, device = Bundle(bundle), open_backend(backend)
    manifest = opened.manifest
    assert manifest.detector
    bilinear = msgspec.structs.replace(manifest.detector, resize="bilinear")
    pixels = HostImageOps(msgspec.structs.replace(manifest, detector=bilinear))
    models = {role: load_model(opened, role, device) for role in manifest.models}
    facts = forms_and_faults(opened, models)
    models["detector"] = _with_clip_on_host(models["detector"])
    chain = SceneChain(manifest, models, pixels, clip)
    rounds = time_frames(chain, _synchronous(chain, clip), backend, seconds)
    return (each | facts for each in rounds)


def pipelined(chain: Chain, clip: str) -> Iterator[object]:
    return run_sources(chain, [Looped(clip, chain.manifest.rate_hz)], 1)


def time_frames(
    chain: Chain, results: Iterator[object], backend: BackendName, seconds: float
) -> Rounds:
    """Time whole strides of the skeleton stage, so that every round has its share of them."""
    assert chain.classifier
    stride = chain.classifier.stride_ticks

    def take(frames: int) -> None:
        for _ in islice(results, frames):
            pass

    # A CUDA graph is captured on an engine's second run.
    take(2 * stride if backend == "tensorrt" else 1)
    yield {}
    timings, frames = Timings(), 0
    while True:
        chain.timings = Timings()
        settle(lambda: take(1))
        chain.timings = timings
        strides_ms = repeat_ms(lambda: take(stride), seconds)
        frames += stride * len(strides_ms)
        ms = {stage: 1000 * total / frames for stage, total in timings.seconds.items()}
        yield {
            "ms": mean(strides_ms) / stride,
            "frames": frames,
            "calls": {role: timings.rows[role] for role in chain.models},
            "decode_ms": ms["decode"],
            "networks_ms": ms["networks"],
            "resize_ms": ms["resize"],
            "other_ms": ms["step"] - ms["networks"] + ms.get("linking", 0),
            "peak_mib": peak_memory_mib(),
        }


def _synchronous(chain: Chain, clip: str) -> Iterator[object]:
    memory = chain.new_memory()
    capture = cv2.VideoCapture(clip)
    while True:
        with chain.timings.measure("decode"):
            if not capture.grab():
                capture.open(clip)
                capture.grab()
            image = np.asarray(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB), np.uint8)
        with chain.timings.measure("resize"):
            view = chain.image_ops.prepare(image)
        yield finish(chain.work([Step(memory, view, image.shape[:2], 1)]))


def _with_clip_on_host(detector: Model) -> Model:
    """The plain network with its clip kept in NumPy. YOWOv2 takes pixels as they are."""
    ((name, spec),) = detector.network.inputs.items()

    def shift(feeds: Outputs) -> Outputs:
        frame = feeds[INPUT].transpose(0, 3, 1, 2)[:, :, None].astype(spec.dtype)
        return {name + NEXT: np.concatenate([feeds[name][:, :, 1:], frame], axis=2)}

    history = _HostHistory(shift, {name: replace(spec, shape=(1, *spec.shape[1:]))})
    return replace(detector, backend=open_backend("onnxruntime"), history=history)


class _HostHistory(FunctionEngine):
    def run_resident(self, feeds: Mapping[str, Feed]) -> dict[str, Resident]:
        # The base class would copy the clip once more, which a hand-written loop would not.
        return dict(self.function({name: np.asarray(feed) for name, feed in feeds.items()}))
