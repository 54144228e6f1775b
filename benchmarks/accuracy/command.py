"""python -m benchmarks.accuracy DATA [CASE...]: the accuracy tables of docs/."""

from __future__ import annotations

import argparse
import logging
from pathlib import Path

from actedge.cli.display import table

from . import (
    boundaries,
    clips,
    feature_bank,
    gpu_pixels,
    int8_training,
    penn,
    real_video,
    skeletons,
    starter,
    trained_models,
)

CASES = {
    "starter": starter.on_scenes,
    "real": real_video.measure,
    "gpu-pixels": gpu_pixels.agreement,
    "gpu-pixels-falls": gpu_pixels.falls,
    "bank": feature_bank.measure,
    "penn": penn.measure,
    "skeletons": skeletons.measure,
    "int8-training": int8_training.measure,
    "clips": clips.measure,
    "boundaries-scenes": boundaries.on_scenes,
    "boundaries-splices": boundaries.on_splices,
    "movenet": trained_models.movenet,
    "yolox": trained_models.yolox,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the folder that ACTEDGE_TEST_DATA names")
parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
parser.add_argument("--folder", type=Path, default=Path("build/accuracy"))
arguments = parser.parse_args()
if unknown := set(arguments.cases) - set(CASES):
    parser.error(f"there is no case {min(unknown)}")
logging.basicConfig(format="%(message)s")
logging.getLogger("actedge.calib").setLevel(logging.INFO)
for name in arguments.cases or CASES:
    folder = arguments.folder.resolve() / name
    folder.mkdir(parents=True, exist_ok=True)
    rows = CASES[name](arguments.data.resolve() / "data", folder)
    print(f"\n{name}\n\n{table(list(rows[0]), [list(row.values()) for row in rows])}", flush=True)
