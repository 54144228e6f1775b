"""The starter on generated scenes with unseen seeds, and on real video that it never saw."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from actedge.evaluate.scoring import scene_truth, score_results
from actedge.export import export_bundle, load_recipe
from actedge.runtime import Pipeline
from actedge.runtime.geometry import pairwise_iou
from actedge.runtime.video import VideoFile, write_video
from actedge.scenes import Scene

from .contenders import Row, contenders
from .trained_models import yolox_recipe

_FPS = 10
_CALIBRATION_SEEDS, _TEST_SEEDS = range(100, 120), range(2000, 2100)


def on_scenes(data: Path, folder: Path) -> list[Row]:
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


def on_real_video(data: Path, folder: Path) -> list[Row]:
    starter = Pipeline(export_bundle("starter", folder / "starter", precision="fp32").bundle)
    rows = _subject_four(starter, data / "actions/gmdcsa24")

    # The room counts as empty where YOLOX sees no trace of anyone for a second on either side.
    recipe = yolox_recipe(data, "detector.threshold=0.1", "detector.keep_threshold=0.1")
    yolox = Pipeline(export_bundle(recipe, folder / "yolox", precision="fp32").bundle)
    video = data / "videos/demo/one_by_one.mp4"
    seen = [len(result.people) for result in yolox.run(video)]
    empty = np.convolve(seen, np.ones(2 * _FPS + 1), "same") == 0
    found = np.array([len(result.people) > 0 for result in starter.run(video)])
    false = f"someone in {found[empty].sum()} of {empty.sum()} empty frames"
    return [*rows, {"clip": video.name, "people": false, "true fall": "-", "falls reported": "-"}]


def _subject_four(pipeline: Pipeline, clips: Path) -> list[Row]:
    labelled = np.load(clips / "people.npz")
    rows: list[Row] = []
    for clip in json.loads((clips / "segments.json").read_text())["videos"]:
        if clip["subject"] != 4:
            continue
        name, results = Path(clip["file"]).stem, list(pipeline.run(clips / clip["file"]))
        boxes, sure = labelled[f"{name}/box_xyxy"], labelled[f"{name}/box_score"] > 0.7
        hits = [
            pairwise_iou(box[None], result.people.boxes_xyxy).max(initial=0) >= 0.5
            for box, result, known in zip(boxes, results, sure, strict=True)
            if known
        ]
        true = [(s["start_s"], s["end_s"]) for s in clip["segments"] if s["label"] == "falling"]
        found = [(t.start_s, t.end_s) for r in results for t in r.tubes if t.label == "fall"]
        rows.append(
            {
                "clip": clip["file"],
                "people": f"found in {sum(hits)} of {len(hits)} frames",
                "true fall": _spans(true),
                "falls reported": _spans(found),
            }
        )
    return rows


def _spans(spans: list[tuple[float, float]]) -> str:
    return ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in sorted(spans)) or "none"
