"""Temporal action detection, by CPU time.

Each runs on one thread, in FP32, with seeded weights and the settings of its built-in recipe.
"""

from __future__ import annotations

from argparse import ArgumentParser
from functools import partial
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from actedge.cli.display import table
from actedge.engines import open_backend
from actedge.evaluate.parity.stages import raw_error
from actedge.export.exportable import Exportable, SingleStep, run_one_by_one
from actedge.runtime.analyses.segments.analyser import BACKBONE, HEAD, Windows
from actedge.runtime.analyses.segments.candidates import pyramid
from actedge.runtime.analyses.segments.settings import SegmentSettings
from actedge.runtime.bundle.model import samples_of

from ..console import add_selection
from ..recipes import stages_for
from ..timing import cpu_ms, median_cpu_ms
from .detectors import load_graphs

_HOURS = (0.1, 1)


def network_row(network: Exportable, sample: NDArray[Any]) -> list[str]:
    assert isinstance(network, SingleStep)
    backend, published = open_backend("onnxruntime", threads=1), network.modules(None)[0]
    plain, ours = (load_graphs(backend, network.graphs(target)) for target in (None, "cpu"))
    calls = [
        partial(run_one_by_one, published.module.eval(), sample, published.outputs),
        partial(plain.evaluate, sample),
        partial(ours.evaluate, sample),
    ]
    expected, found, times = calls[0](), calls[2](), median_cpu_ms(calls)
    backend.close()
    gain, error = times[1] / times[2], raw_error(expected, found)
    return [network.architecture, *(f"{ms:.1f}" for ms in times), f"{gain:.2f}x", f"{error:.0e}"]


def host_ms(settings: SegmentSettings, steps: int) -> float:
    """Decoding, seams and Soft-NMS, where a head is sure of about 1 in 200 of its answers."""
    rng, points = np.random.default_rng(0), len(pyramid(settings.window_steps, settings.levels)[0])
    windows = Windows(
        settings, lambda *_: (rng.normal(-6, 2, (1, points, 20)), rng.uniform(0, 4, (1, points, 2)))
    )
    return cpu_ms(lambda: [windows.add(np.zeros((1, 512), np.float32)) for _ in range(steps)])


def measure(name: str) -> None:
    stages, rng = stages_for(name), np.random.default_rng(0)
    analysis = stages.manifest.analyses[HEAD]
    settings = msgspec.convert(analysis.settings, SegmentSettings)
    shape = (1, settings.snippet_frames, *analysis.framing.size_hw, 3)
    snippet = rng.integers(0, 256, shape, np.uint8)
    features = stages.networks[BACKBONE].reference(snippet)["features"][..., None]
    window = features * rng.random((1, 1, settings.window_steps), np.float32)
    rows = [network_row(stages.networks[BACKBONE], snippet)]
    if name == "tsm18":
        sample = samples_of({"features": window, "mask": np.ones_like(window[:, :1])})
        rows.append(network_row(stages.networks[HEAD], sample))
    print(
        table(["", "PyTorch eager, ms", "Plain export, ms", "actedge, ms", "Gain", "Error"], rows)
    )
    for hours in _HOURS:
        steps = round(hours * 3600 * analysis.rate_hz / settings.snippet_frames)
        print(f"Outside the networks, {hours} h: {host_ms(settings, steps):.0f} ms", flush=True)


def main(parser: ArgumentParser) -> None:
    add_selection(parser, "names", ("tsm18", "tsm50"))
    torch.set_num_threads(1)
    for name in parser.parse_args().names:
        measure(name)
