"""YOWO's backbones and the feature bank, by CPU time.

Each runs on one thread of ONNX Runtime, in FP32, with seeded weights and 16 frames of 224x224.
"""

from __future__ import annotations

import tempfile
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import ModelProto

from actedge.engines import Backend, Engine, Graph, open_backend
from actedge.evaluate.parity.stages import raw_error
from actedge.export.precision.graphs import StageGraphs
from actedge.export.recipe.schema import DetectorRecipe
from actedge.export.stages.detector import detector_ends, detector_networks
from actedge.models.clip_backbones import CLIP_BACKBONES
from actedge.models.yowo import Yowo, YowoConfig
from actedge.models.yowov2 import VARIANTS, YowoV2
from actedge.runtime.bundle.model import Model
from actedge.runtime.people.feature_bank import BankMemory, FeatureBank, KeyFrame
from actedge.runtime.timings import Timings

from ..console import add_selection
from ..timing import median_cpu_ms
from ..weights import fill_weights

NAMES = (*CLIP_BACKBONES, "nano")
_WITH_BANK = ("resnext101", "shufflenetv2_2x", "nano")


def measure(name: str, backbone_only: bool) -> list[str]:
    backend = open_backend("onnxruntime", threads=1)
    network = fill_weights(_network(name, backbone_only), g2=1.28)
    recipe, banked = (
        DetectorRecipe(weights="", anchors=[(1, 2)] * 5, feature_bank=has_bank)
        for has_bank in (False, True)
    )
    ends = detector_ends(recipe, network)
    detector = detector_networks(name, network, ends, recipe)["detector"]
    plain, ours = (load_graphs(backend, detector.graphs(target)) for target in (None, "cpu"))
    clip = np.random.default_rng(0).integers(0, 256, (1, 16, *ends.size_hw, 3), np.uint8)
    frame, ready, states = clip[0, :1], list(plain.inputs_for(clip)), list(ours.inputs_for(clip))
    error = raw_error(detector.reference(clip), ours.run(states))

    def streamed_tick() -> None:
        states[0] = ours.advance(states[0], frame)
        ours.run(states)

    calls: list[Callable[[], object]] = [lambda: plain.run(ready), streamed_tick]
    if name in _WITH_BANK and not backbone_only:
        parts = detector_networks(name, network, ends, banked)
        rest, clips = (
            load_graphs(backend, parts[role].graphs("cpu")) for role in ("detector", "bank")
        )
        bank, key = FeatureBank(clips, banked.bank_clips), KeyFrame(BankMemory(), frame, 1, None)

        def one_clip() -> None:
            for _ in range(clips.clip_frames):
                rest.run(bank.detector_inputs([key], Timings()))

        calls.append(one_clip)
    plain_ms, ours_ms, *clip_ms = median_cpu_ms(calls)
    bank_ms = [ms / clips.clip_frames for ms in clip_ms]
    backend.close()
    row = [name, f"{plain_ms:.0f}", f"{ours_ms:.0f}", f"{plain_ms / ours_ms:.2f}x", f"{error:.0e}"]
    return [*row, *(f"{ms:.0f} ({plain_ms / ms:.2f}x)" for ms in bank_ms)]


def _network(name: str, backbone_only: bool) -> Yowo | YowoV2:
    if name == "nano":
        return YowoV2(VARIANTS[name])
    if backbone_only:
        return Yowo(YowoConfig(24, CLIP_BACKBONES[name], fusion_width=8, has_image_branch=False))
    return Yowo(YowoConfig(24, CLIP_BACKBONES[name]))


def load_graphs(backend: Backend, graphs: StageGraphs) -> Model:
    def engine(graph: ModelProto) -> Engine:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.onnx")
            path.write_bytes(graph.SerializeToString())
            return backend.load(Graph(path, sha256=""))

    history = engine(graphs.history) if graphs.history else None
    return Model(backend, engine(graphs.network), history, graphs.clip_frames)


def main(parser: ArgumentParser) -> None:
    add_selection(parser, "names", NAMES)
    parser.add_argument(
        "--backbone-only", action="store_true", help="YOWO with no 2D branch and a token fusion"
    )
    arguments = parser.parse_args()
    names = [name for name in arguments.names if name != "nano" or not arguments.backbone_only]
    if not names:
        parser.error("--backbone-only does not apply to nano")
    print("| Network | Plain, ms | actedge, ms | Against plain | Error | With the bank, ms |")
    print("|---|---:|---:|---:|---:|---:|")
    for each in names:
        print(f"| {' | '.join(measure(each, arguments.backbone_only))} |", flush=True)
