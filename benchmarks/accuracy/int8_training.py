"""A detector that post-training INT8 does badly on, before and after `actedge train --int8`."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from actedge.evaluate.parity.agreement import Agreement
from actedge.evaluate.parity.verification import reference_candidate
from actedge.evaluate.scoring import scene_truth, score_results
from actedge.export import export_bundle
from actedge.runtime import Pipeline
from actedge.runtime.bundle.manifest import Role
from actedge.runtime.people.chain import Chain
from actedge.runtime.video import VideoFile, write_video
from actedge.scenes import Scene
from actedge.train.int8.tuner import train_for_int8

from ..console import TableRow
from .contenders import Contender

# The starter of release 0.1.0, whose detector keeps a third of its arithmetic in INT8.
_RELEASE = "ee01ee3"
_FPS = 10
_TRAINING_SEEDS, _CALIBRATION_SEEDS = range(300, 340), range(100, 120)
_TEST_SEEDS = range(2000, 2020)


def measure(data: Path, folder: Path) -> list[TableRow]:
    released, tuned = _released_recipe(folder), folder / "tuned/recipe.toml"
    if not tuned.exists():
        footage, start = _filmed(folder, _TRAINING_SEEDS), time.process_time()
        trained = train_for_int8(released, footage, tuned.parent, stages=["detector"])
        seconds = time.process_time() - start
        print(f"Training took {seconds:.0f} CPU-seconds: {trained.histories['detector'].scores}")
    rows: list[TableRow] = []
    for name, recipe in (("before", released), ("after", tuned)):
        footage = _filmed(folder, _CALIBRATION_SEEDS)
        summary = export_bundle(recipe, folder / name, precision="int8", calibration=footage)
        shares = {stage.role: stage.int8_share for stage in summary.stages}
        rows += _rows(name, summary.bundle, shares, folder)
    return rows


def _rows(
    name: str, bundle: Path, shares: Mapping[Role, float], folder: Path
) -> Iterator[TableRow]:
    pipeline = Pipeline(bundle, "onnxruntime")
    int8, fp32 = pipeline.chain, reference_candidate(pipeline.bundle).models
    reference = None
    for each in (
        Contender(f"{name}, FP32", Chain(int8.manifest, fp32, int8.image_ops), {}),
        Contender(f"{name}, INT8", int8, shares),
    ):
        runs = [
            [replace(result, picture=None) for result in each.run(video)]
            for video in _filmed(folder, _TEST_SEEDS)
        ]
        reference, agreement = reference or runs, Agreement()
        for pair in zip(reference, runs, strict=True):
            agreement.add_run(*pair)
        truths = (scene_truth(Scene(seed), _FPS) for seed in _TEST_SEEDS)
        scores = score_results(zip(runs, truths, strict=True))
        yield each.row() | {
            "people matched": f"{agreement.people_matched.mean:.4f}",
            "OKS": f"{agreement.keypoint_oks.mean:.4f}",
            "labels unchanged": f"{agreement.labels_unchanged.mean:.4f}",
            "frame-mAP": f"{scores.frame_map.mean:.4f}",
            "video-mAP": f"{scores.video_map[0.5].mean:.4f}",
        }


def _released_recipe(folder: Path) -> Path:
    weights = [f"starter/{name}.safetensors" for name in ("detector", "pose", "joint", "bone")]
    (folder / "starter").mkdir(exist_ok=True)
    for name in ("starter.toml", *weights):
        command = ["git", "show", f"{_RELEASE}:recipes/{name}"]
        (folder / name).write_bytes(subprocess.check_output(command, cwd=Path(__file__).parent))
    return folder / "starter.toml"


def _filmed(folder: Path, seeds: range) -> list[VideoFile]:
    for seed in seeds:
        if not (path := folder / f"{seed}.mp4").exists():
            write_video(path, map(Scene(seed).render, Scene(seed).times(_FPS)), _FPS)
    return [VideoFile(folder / f"{seed}.mp4") for seed in seeds]
