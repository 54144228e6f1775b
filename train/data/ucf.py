"""The layout of UCF101-24 and J-HMDB: `labels/Class/video/00001.txt` beside `rgb-images/`."""

from __future__ import annotations

from collections.abc import Collection
from itertools import groupby
from pathlib import Path

import numpy as np

from ...common.errors import ActedgeError
from ...evaluate.datasets import ucf
from ...evaluate.datasets.rows import Mistakes
from ...runtime.bundle.settings import TrackingSettings
from ...runtime.people.tracking import Tracker
from .dataset import Dataset, Keyframe, LabelledVideo
from .footage import find_video, fps_of, frame_times_s, open_video

_UCF_FPS, _JHMDB_FPS = 25.0, 30.0


def is_ucf_layout(root: Path) -> bool:
    return any(root.glob("labels/*/*/*.txt"))


def read_ucf(root: Path, split: Path | None = None) -> Dataset:
    """The videos that `split` lists, or else the training videos."""
    folders = ucf.find_label_folders(root)
    raw, mistakes = Dataset(), Mistakes()
    names = ucf.read_split(split, folders) if split else _training_videos(root, folders, raw)
    for label in sorted({folders[name].parent.name for name in names}):
        raw.column(label)
    for name in names:
        with mistakes:
            path = find_video([root, root / "videos"], name)
            if path is None:
                raise ActedgeError(f"{folders[name]} has no video: {root} lacks rgb-images/{name}.")
            raw.videos.append(_video(path, folders[name], raw))
    mistakes.raise_any()
    return raw


def _training_videos(root: Path, annotated: Collection[str], raw: Dataset) -> list[str]:
    def first_list(word: str) -> Path | None:
        patterns = f"{word}list*.txt", f"splitfiles/{word}list*.txt"
        return next((path for each in patterns for path in sorted(root.glob(each))), None)

    if listed := first_list("train"):
        return ucf.read_split(listed, annotated)
    if listed := first_list("test"):
        tested = set(ucf.read_split(listed, annotated))
    else:
        tested = {name for name in annotated if ucf.is_ucf101(name) and ucf.in_ucf_test_split(name)}
    if tested:
        raw.skipped.append(f"{root}: {len(tested)} videos of the test split")
    return [name for name in annotated if name not in tested]


def _video(path: Path, labels: Path, raw: Dataset) -> LabelledVideo:
    boxes = ucf.read_frame_labels(labels)
    # Folders of frames have no rate, and the two sets differ in their images' format.
    fps = _JHMDB_FPS if (path / "00001.png").exists() else _UCF_FPS
    video = open_video(path, fps)
    times_s = frame_times_s(video)
    if boxes[-1].start_frame >= len(times_s):
        raise ActedgeError(
            f"{labels} labels frame {boxes[-1].start_frame + 1}, but {path} has {len(times_s)}."
        )
    action = np.arange(len(raw.labels)) == raw.column(boxes[0].label)
    # The files do not say who is who.
    tracker, previous = Tracker(TrackingSettings(), fps, 0.0), -1
    keyframes = []
    for frame, group in groupby(boxes, lambda box: box.start_frame):
        people = np.concatenate([box.boxes_xyxy for box in group])
        tracks = tracker.update(people, np.ones(len(people), np.float32), frame - previous)
        actions, no_joints = np.tile(action, (len(people), 1)), np.empty((len(people), 0, 3), "f4")
        keyframes.append(Keyframe(times_s[frame], people, actions, no_joints, tracks=tracks))
        previous = frame
    return LabelledVideo(path, video.size_hw, keyframes, fps_of(video))
