"""Untrimmed videos with their actions, from any of the formats that say when things happen."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ....common.errors import ActedgeError
from ....evaluate.datasets.segments import (
    FOR_SCORING,
    FOR_TRAINING,
    Action,
    distinct,
    is_annotations,
    read_annotations,
)
from ....evaluate.datasets.videos import find_named_video
from ...data.dataset import RawDataset
from ...data.footage import open_video
from ...data.reading import read_path
from ...data.split import check_apart, held_out_origins

logger = logging.getLogger(__name__)

PAST_THE_END = "%s ends at %.1f s, and its labels from %.1f s on are not used."
Videos = dict[Path, list[Action]]


@dataclass(frozen=True)
class AnnotatedSplit:
    """Whatever has no action in it is background."""

    labels: list[str]
    training: Videos
    validation: Videos


def read_videos(
    data: Sequence[Path], validation: Sequence[Path], folder: str | None, share: float, seed: int
) -> AnnotatedSplit:
    """Without `validation`, a `share` of the videos is held out."""
    names = RawDataset()
    training = _read_all(data, folder, FOR_TRAINING, names)
    labels = list(names.labels)
    held_out = _read_all(validation, folder, FOR_SCORING, names)
    if new := names.labels[len(labels) :]:
        raise ActedgeError(
            f"The validation data has the label {new[0]!r}, but the training has not."
        )
    check_apart(training, held_out)
    if not validation:
        present = {
            str(path): {names.column(a.label) for a in each} for path, each in training.items()
        }
        chosen = sorted(map(Path, held_out_origins(present, share, seed)))
        held_out = {path: training.pop(path) for path in chosen}
    return AnnotatedSplit(labels, training, held_out)


def _read_all(
    paths: Sequence[Path], folder: str | None, usual: Sequence[str], names: RawDataset
) -> Videos:
    videos: Videos = {}
    for path in paths:
        for video, actions in _read(path, folder, usual).items():
            named = [a._replace(label=names.labels[names.column(a.label)]) for a in actions]
            known = videos.setdefault(video.resolve(), [])
            known[:] = dict.fromkeys(known + named)
    for video, actions in videos.items():
        duration_s = open_video(video).duration_s or math.inf
        if late := [action.start_s for action in actions if action.start_s >= duration_s]:
            logger.warning(PAST_THE_END, video, duration_s, min(late))
        actions[:] = [a for a in actions if a.start_s < duration_s and a.end_s > 0]
    return videos


def _read(path: Path, folder: str | None, usual: Sequence[str]) -> Videos:
    name, _, subset = str(path).rpartition("#")
    if name and not path.exists() and is_annotations(Path(name)):
        return _read_benchmark(Path(name), subset, folder, usual)
    if is_annotations(path):
        return _read_benchmark(path, None, folder, usual)
    raw = read_path(path, None)
    if not raw.segments:
        raise ActedgeError(
            f"{path} does not say when actions happen. Give a .csv of file, start, end and label, "
            "ActivityNet's .json, or the folder of THUMOS14's annotations."
        )
    videos: Videos = {}
    for each in raw.segments:
        action = Action(raw.labels[each.label], each.start_s, each.end_s)
        videos.setdefault(each.path, []).append(action)
    return videos


def _read_benchmark(
    path: Path, subset: str | None, folder: str | None, usual: Sequence[str]
) -> Videos:
    annotated = read_annotations(path, subset, usual)
    folders = [Path(folder)] if folder else [path.parent / "videos", path.parent]
    files = {name: find_named_video(folders, name) for name in annotated}
    videos = {file: distinct(annotated[name]) for name, file in files.items() if file}
    missing = [name for name, file in files.items() if not file]
    if not any(videos.values()):
        raise ActedgeError(
            f"The videos of {path}, such as {missing[0]}, are not in {folders[0]}. "
            "Set segments.train.videos_folder."
        )
    if missing:
        # Every copy of ActivityNet lacks the videos that have since left the web.
        logger.warning(
            "%d of the %d videos of %s are missing and not used, such as %s.",
            *(len(missing), len(files), path, missing[0]),
        )
    return videos
