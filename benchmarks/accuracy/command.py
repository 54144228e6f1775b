"""Accuracy on held-out data, with a table for each case."""

from __future__ import annotations

from argparse import ArgumentParser
from pathlib import Path

from ..console import add_selection, markdown
from . import boundaries, clips, gpu_pixels, real_video, skeletons, starter, trained_models

CASES = {
    "starter": starter.int8,
    "real": real_video.measure,
    "gpu-pixels": gpu_pixels.agreement,
    "gpu-pixels-falls": gpu_pixels.falls,
    "bank": starter.feature_bank,
    "penn": skeletons.penn_int8,
    "skeletons": skeletons.measure,
    "int8-training": starter.int8_training,
    "clips": clips.measure,
    "boundaries-scenes": boundaries.on_scenes,
    "boundaries-splices": boundaries.on_splices,
    "movenet": trained_models.movenet,
    "yolox": trained_models.yolox,
}


def main(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the folder that ACTEDGE_TEST_DATA names")
    add_selection(parser, "cases", CASES)
    parser.add_argument("--folder", type=Path, default=Path("build/accuracy"))
    arguments = parser.parse_args()
    for name in arguments.cases:
        folder = arguments.folder.resolve() / name
        folder.mkdir(parents=True, exist_ok=True)
        rows = CASES[name](arguments.data.resolve() / "data", folder)
        print(f"\n{name}\n\n{markdown(rows)}", flush=True)
