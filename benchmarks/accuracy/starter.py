"""The starter on generated scenes with unseen seeds."""

from __future__ import annotations

from pathlib import Path

from actedge.evaluate.scoring import scene_truth, score_results
from actedge.export import load_recipe
from actedge.runtime.video import VideoFile, write_video
from actedge.scenes import Scene

from ..console import TableRow
from .contenders import contenders

_FPS = 10
_CALIBRATION_SEEDS, _TEST_SEEDS = range(100, 120), range(2000, 2100)


def on_scenes(data: Path, folder: Path) -> list[TableRow]:
    def filmed(seed: int) -> VideoFile:
        scene, path = Scene(seed), folder / f"{seed}.mp4"
        if not path.exists():
            write_video(path, map(scene.render, scene.times(_FPS)), _FPS)
        return VideoFile(path)

    recipe = load_recipe("starter", ["precision=int8"])
    footage = [filmed(seed) for seed in _CALIBRATION_SEEDS]
    rows = []
    for each in contenders(recipe, footage, folder, ("detector", "pose", "skeleton")):
        scores = score_results(
            (each.run(filmed(s)), scene_truth(Scene(s), _FPS)) for s in _TEST_SEEDS
        )
        frame_map, video_map = scores.frame_map.mean, scores.video_map[0.5].mean
        rows.append(each.row() | {"frame-mAP": f"{frame_map:.4f}", "video-mAP": f"{video_map:.4f}"})
    return rows
