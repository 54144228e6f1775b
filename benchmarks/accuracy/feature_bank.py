"""What a feature bank does to the starter's detector, on generated scenes with unseen seeds."""

from __future__ import annotations

from pathlib import Path

from msgspec.structs import replace

from actedge.evaluate.scoring import scene_truth, score_results
from actedge.export import load_recipe
from actedge.export.stages.table import load_stages
from actedge.runtime.people.chain import Chain
from actedge.runtime.preprocess.image_ops import HostImageOps
from actedge.runtime.streams.scheduler import run_sources
from actedge.runtime.video import ArraySource
from actedge.scenes import Scene

from ..console import TableRow

_FPS = 10
_SEEDS = range(2000, 2010)


def measure(data: Path, folder: Path) -> list[TableRow]:
    scenes = [Scene(seed) for seed in _SEEDS]
    sources = [ArraySource(str(s.seed), [(t, s.render(t)) for t in s.times(_FPS)]) for s in scenes]
    truths = [scene_truth(scene, _FPS) for scene in scenes]

    def row(bank: str, chain: Chain) -> TableRow:
        runs = (run_sources(chain, [source], 1) for source in sources)
        scores = score_results(zip(runs, truths, strict=True))
        frame_map, video_map = scores.frame_map.mean, scores.video_map[0.5].mean
        return {"bank": bank, "frame-mAP": f"{frame_map:.3f}", "video-mAP": f"{video_map:.3f}"}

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
            sized = replace(manifest, detector=replace(manifest.detector, bank_clips=clips))
            for form in ("centred", "past only"):
                chain = Chain(sized, models, pixels, past_only=form == "past only")
                rows.append(row(f"{clips} clips, {form}", chain))
    return rows
