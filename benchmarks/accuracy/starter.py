"""The starter on generated scenes with unseen seeds: INT8, a feature bank, and INT8 training."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from actedge.evaluate.parity.agreement import Agreement
from actedge.evaluate.parity.verification import reference_candidate
from actedge.evaluate.scoring import scene_truth, score_results
from actedge.export import export_bundle, load_recipe
from actedge.export.stages.table import load_stages
from actedge.runtime import FrameResult, Pipeline
from actedge.runtime.bundle.manifest import Role
from actedge.runtime.people.chain import Chain
from actedge.runtime.preprocess.image_ops import HostImageOps
from actedge.runtime.streams.scheduler import run_sources
from actedge.runtime.video import ArraySource, VideoFile, write_video
from actedge.scenes import Scene
from actedge.train.int8.tuner import train_for_int8

from ..console import TableRow
from .contenders import Contender, contenders

_FPS = 10
_TRAINING_SEEDS, _CALIBRATION_SEEDS = range(300, 340), range(100, 120)
_TEST_SEEDS = range(2000, 2100)
_BANK_SCENES, _TUNING_SCENES = 10, 20  # of the test scenes
# The starter of release 0.1.0, whose detector keeps a third of its arithmetic in INT8.
_RELEASE = "ee01ee3"


def int8(data: Path, folder: Path) -> list[TableRow]:
    recipe = load_recipe("starter", ["precision=int8"])
    footage, videos = _filmed(folder, _CALIBRATION_SEEDS), _filmed(folder, _TEST_SEEDS)
    return [
        each.row() | _map_cells(map(each.run, videos))
        for each in contenders(recipe, footage, folder, ("detector", "pose", "skeleton"))
    ]


def feature_bank(data: Path, folder: Path) -> list[TableRow]:
    scenes = map(Scene, _TEST_SEEDS[:_BANK_SCENES])
    sources = [ArraySource(str(s.seed), [(t, s.render(t)) for t in s.times(_FPS)]) for s in scenes]

    def row(bank: str, chain: Chain) -> TableRow:
        return {"bank": bank} | _map_cells(run_sources(chain, [each], 1) for each in sources)

    rows = []
    for has_bank in ("false", "true"):
        settings = ["pose=false", "skeleton=false", f"detector.feature_bank={has_bank}"]
        stages = load_stages(load_recipe("starter", settings))
        models = {role: each.graphs("cpu").model() for role, each in stages.networks.items()}
        manifest, pixels = stages.manifest, HostImageOps(stages.manifest)
        assert manifest.detector
        if "bank" not in models:
            rows.append(row("none", Chain(manifest, models, pixels)))
            continue
        for clips in (8, 2):
            detector = msgspec.structs.replace(manifest.detector, bank_clips=clips)
            sized = msgspec.structs.replace(manifest, detector=detector)
            for form in ("centred", "past only"):
                chain = Chain(sized, models, pixels, past_only=form == "past only")
                rows.append(row(f"{clips} clips, {form}", chain))
    return rows


def int8_training(data: Path, folder: Path) -> list[TableRow]:
    """A detector that post-training INT8 does badly on, before and after `actedge train --int8`."""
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
    chain, fp32 = pipeline.chain, reference_candidate(pipeline.bundle).models
    reference = None
    for each in (
        Contender(f"{name}, FP32", Chain(chain.manifest, fp32, chain.image_ops), {}),
        Contender(f"{name}, INT8", chain, shares),
    ):
        runs = [
            [replace(result, picture=None) for result in each.run(video)]
            for video in _filmed(folder, _TEST_SEEDS[:_TUNING_SCENES])
        ]
        reference, agreement = reference or runs, Agreement()
        for pair in zip(reference, runs, strict=True):
            agreement.add_run(*pair)
        yield each.row() | {
            "people matched": f"{agreement.people_matched.mean:.4f}",
            "OKS": f"{agreement.keypoint_oks.mean:.4f}",
            "labels unchanged": f"{agreement.labels_unchanged.mean:.4f}",
            **_map_cells(runs),
        }


def _released_recipe(folder: Path) -> Path:
    weights = [f"starter/{name}.safetensors" for name in ("detector", "pose", "joint", "bone")]
    (folder / "starter").mkdir(exist_ok=True)
    for name in ("starter.toml", *weights):
        command = ["git", "show", f"{_RELEASE}:recipes/{name}"]
        (folder / name).write_bytes(subprocess.check_output(command, cwd=Path(__file__).parent))
    return folder / "starter.toml"


def _map_cells(runs: Iterable[Iterable[FrameResult]]) -> TableRow:
    """Of runs on the first test scenes, in their order."""
    truths = (scene_truth(Scene(seed), _FPS) for seed in _TEST_SEEDS)
    scores = score_results(zip(runs, truths, strict=False))
    frame_map, video_map = scores.frame_map.mean, scores.video_map[0.5].mean
    return {"frame-mAP": f"{frame_map:.4f}", "video-mAP": f"{video_map:.4f}"}


def _filmed(folder: Path, seeds: range) -> list[VideoFile]:
    for seed in seeds:
        if not (path := folder / f"{seed}.mp4").exists():
            write_video(path, map(Scene(seed).render, Scene(seed).times(_FPS)), _FPS)
    return [VideoFile(folder / f"{seed}.mp4") for seed in seeds]
