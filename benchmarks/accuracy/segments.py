"""Distillation against training on RGB alone, on generated scenes where motion decides the class.

It resumes where it stopped.
"""

from __future__ import annotations

import json
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from actedge.cli.display import table
from actedge.evaluate.analyses.segments import SegmentScores, evaluate_thumos14
from actedge.export import export_bundle, load_recipe
from actedge.runtime import Pipeline
from actedge.runtime.video import write_video
from actedge.train.trainer import train_recipe

from .gestures import GestureScene

RECIPE = Path(__file__).with_suffix(".toml")
FPS = 8
# The scenes' seeds and their length in seconds. A test video is four windows long.
SUBSETS = {
    "training": (range(60), 32.0),
    "validation": (range(1000, 1008), 32.0),
    "test": (range(2000, 2020), 64.0),
}
# The first trains the teacher, which the others of its seed share.
METHODS = {
    "attention": [],
    "conventional": ["segments.train.distillation=conventional"],
    "rgb": ["segments.train.distillation=none"],
    "concat": ["segments.train.fusion=concat"],
    "sum": ["segments.train.fusion=sum"],
}


def write_gestures(folder: Path, subsets: dict[str, tuple[range, float]]) -> Path:
    """Film the scenes, and return their annotations in ActivityNet's format."""
    database = {}
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    for subset, (seeds, duration_s) in subsets.items():
        for seed in seeds:
            scene, name = GestureScene(seed, duration_s=duration_s), f"{subset}-{seed}"
            frames = (scene.render(frame / FPS) for frame in range(round(duration_s * FPS)))
            write_video(folder / "videos" / f"{name}.mp4", frames, FPS)
            actions = [{"label": g.label, "segment": [g.start_s, g.end_s]} for g in scene.gestures]
            database[name] = {"subset": subset, "duration": duration_s, "annotations": actions}
    (folder / "gestures.json").write_text(json.dumps({"database": database}))
    return folder / "gestures.json"


def trained(annotations: Path, method: str, seed: int, settings: Sequence[str]) -> Path:
    folder = annotations.parent
    output = folder / f"{method}-{seed}"
    if not (output / "recipe.toml").exists():
        settings = [*settings, *METHODS[method], f"train.seed={seed}"]
        settings.append(f"segments.train.frames_folder={folder / 'frames'}")
        if method != "attention":
            teacher = folder / f"attention-{seed}" / "segments-teacher.safetensors"
            settings.append(f"segments.train.teacher_weights={teacher}")
        recipe = load_recipe(RECIPE, settings)
        train_recipe(recipe, [annotations], output, validation=[f"{annotations}#validation"])
    return output


def tested(run: Path, annotations: Path, precision: str) -> SegmentScores:
    bundle, videos = run / precision, annotations.parent / "videos"
    if not bundle.exists():
        footage = sorted(videos.glob("training-*.mp4"))[:12] if precision == "int8" else []
        recipe = load_recipe(run / "recipe.toml", [f"precision={precision}"])
        export_bundle(recipe, bundle, calibration=footage)
    with Pipeline(bundle, threads=1) as pipeline:
        return evaluate_thumos14(pipeline, videos, annotations, subset="test")


def validated(run: Path, network: str) -> float:
    report = json.loads((run / "training.json").read_text())
    return float(report["networks"][network]["validation"]["average_map"])


def main(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS)[:3])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-test", action="store_true", help="for choosing settings")
    arguments = parser.parse_args()
    annotations = arguments.folder.resolve() / "gestures.json"
    if not annotations.exists():
        write_gestures(annotations.parent, SUBSETS)
    runs: dict[str, list[Path]] = {method: [] for method in ("attention", *arguments.methods)}
    for seed in range(arguments.seeds):
        for method, each in runs.items():
            each.append(trained(annotations, method, seed, arguments.set))

    def row(title: str, values: list[float]) -> list[str]:
        return [title, f"{100 * mean(values):.1f}", ", ".join(f"{100 * v:.1f}" for v in values)]

    rows = [
        row("teacher, validation", [validated(r, "segments-teacher") for r in runs["attention"]])
    ]
    rows += [row(f"{m}, validation", [validated(r, "segments") for r in runs[m]]) for m in runs]
    if not arguments.no_test:
        for method, precision in [*((method, "fp32") for method in runs), ("attention", "int8")]:
            scores = [tested(run, annotations, precision) for run in runs[method]]
            title = f"{method}, test, {precision}"
            rows.append(row(title, [each.average_map for each in scores]))
            rows += [row(f"  at {at}", [each.map[at].mean for each in scores]) for at in (0.3, 0.7)]
    print(table(["average mAP, %", "mean", "by seed"], rows))
