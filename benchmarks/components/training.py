"""How fast each network trains, and how much of that is waiting for data.

Each case fine-tunes with its default settings on generated scenes, after one small step to warm up.
"""

from __future__ import annotations

import tempfile
import time
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from actedge.export import load_recipe
from actedge.models.yowov2 import VARIANTS, YowoV2
from actedge.runtime.video import write_video
from actedge.scenes import LABELS, Scene
from actedge.train import frame_cache
from actedge.train.data.dataset import Dataset, Keyframe, LabelledVideo, SkeletonClip
from actedge.train.loop import train
from actedge.train.stages import jobs_for

from ..console import TableRow, add_selection, markdown
from ..weights import fill_weights

FPS = 25
# A recipe, its stage, the steps to time, and whether frames are stored as a large set's are.
CASES: dict[str, tuple[str, str, int, bool]] = {
    "starter": ("starter", "detector", 12, False),
    "nano": ("ucf24", "detector", 2, False),
    "nano-jpeg": ("ucf24", "detector", 2, True),
    "pose": ("starter", "pose", 12, False),
    "skeleton": ("starter", "skeleton", 40, False),
}
_DATA_EXAMPLES = 100


def film(folder: Path, seeds: range) -> Dataset:
    dataset = Dataset(list(LABELS))
    for scene in (Scene(seed, duration_s=4, people=3) for seed in seeds):
        path, times = folder / f"{scene.seed}.mp4", scene.times(FPS)
        write_video(path, map(scene.render, times), FPS)
        truths = [scene.truth(time_s) for time_s in times]
        joints = np.stack([truth.keypoints for truth in truths])
        joints = np.concatenate([joints, np.ones_like(joints[..., :1])], axis=-1)
        keyframes = [
            Keyframe(time_s, truth.boxes_xyxy, np.eye(len(LABELS), dtype=bool)[truth.labels], own)
            for time_s, truth, own in zip(times, truths, joints, strict=True)
        ]
        dataset.videos.append(LabelledVideo(path, scene.size_hw, keyframes))
        for tube in scene.tubes(FPS):
            frames = joints[None, tube.start_frame : tube.end_frame + 1, tube.person]
            label = LABELS.index(tube.label)
            dataset.clips.append(SkeletonClip(frames, scene.size_hw, label, str(path), FPS))
    return dataset


def measure(case: str, dataset: Dataset, folder: Path) -> TableRow:
    name, stage, steps, as_jpeg = CASES[case]
    settings = []
    if name == "ucf24":
        torch.save(fill_weights(YowoV2(VARIANTS["nano"]), g2=1.35).state_dict(), folder / "nano.pt")
        settings.append(f"detector.weights={folder / 'nano.pt'}")
    recipe, nothing = load_recipe(name, settings), Dataset(dataset.labels)
    limit = 0 if as_jpeg else frame_cache.EXACT_LIMIT_BYTES
    with mock.patch.object(frame_cache, "EXACT_LIMIT_BYTES", limit):
        job = jobs_for(stage, recipe, dataset, nothing, folder / case)[0]
    examples, schedule = job.task.examples, job.schedule

    start = time.process_time()
    for index in range(_DATA_EXAMPLES):
        examples.example(index % len(examples), np.random.default_rng(index))
    data_s = time.process_time() - start

    train(job.task, replace(schedule, steps=1, batch=2))
    start = time.process_time()
    history = train(job.task, replace(schedule, steps=steps))
    core_s = time.process_time() - start
    return {
        "case": case,
        "batch": str(schedule.batch),
        "steps": str(steps),
        "samples/s": f"{history.samples_per_s:.3g}",
        "samples/core-s": f"{history.samples / core_s:.1f}",
        "waiting for data": f"{history.waiting_share:.0%}",
        "data alone, samples/core-s": f"{_DATA_EXAMPLES / data_s:.0f}",
    }


def main(parser: ArgumentParser) -> None:
    add_selection(parser, "cases", CASES)
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)  # As `actedge train` does.
    with tempfile.TemporaryDirectory() as scratch:
        dataset = film(Path(scratch), range(2))
        rows = [measure(case, dataset, Path(scratch)) for case in arguments.cases]
    print(markdown(rows))
