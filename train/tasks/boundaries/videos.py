"""The videos of a run, with their boundaries where those are known."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ....common.errors import ActedgeError
from ....evaluate.analyses.boundaries import LEAST_AGREEMENT
from ....evaluate.datasets.boundaries import SUFFIXES, RatedVideo, read_boundaries
from ....runtime.video.find import expand_folder
from ...data.split import held_out_origins


@dataclass(frozen=True)
class VideoSplit:
    """The other fields hold indices into `paths`."""

    paths: list[Path]
    # All that may be trained on, with or without labels.
    training: list[int]
    labelled: dict[int, RatedVideo]
    validation: dict[int, RatedVideo]


def read_videos(
    data: Sequence[Path], validation: Sequence[Path], share: float, seed: int
) -> VideoSplit:
    """Without `validation`, a `share` of the labelled videos is held out, from pre-training too."""
    folders = [path for path in data if path.is_dir()]
    training = _read(data, folders)
    held_out = _marked(_read(validation, [*filter(Path.is_dir, validation), *folders]))
    if validation and not held_out:
        raise ActedgeError("--validation needs a file of boundaries, not only videos.")
    if validation and not count_boundaries(held_out.values()):
        raise ActedgeError("The validation videos hold no boundary.")
    if both := _marked(training).keys() & held_out.keys():
        raise ActedgeError(f"{min(both)} is labelled for both training and validation.")
    if not validation:
        marked = _marked(training)
        kinds = {str(path): {min(count_boundaries([each]), 1)} for path, each in marked.items()}
        chosen = held_out_origins(kinds, share, seed)
        # An F1 without a boundary to find says nothing, and would choose the threshold blindly.
        chosen = chosen if any(1 in kinds[path] for path in chosen) else set()
        held_out = {path: marks for path, marks in marked.items() if str(path) in chosen}
    training = {path: marks for path, marks in training.items() if path not in held_out}
    if not training:
        raise ActedgeError("Every video is held out for validation, so none is left to train on.")
    paths = [*training, *held_out]
    numbers = {path: number for number, path in enumerate(paths)}
    return VideoSplit(
        paths,
        list(range(len(training))),
        {numbers[path]: marks for path, marks in _marked(training).items()},
        {numbers[path]: marks for path, marks in held_out.items()},
    )


def count_boundaries(videos: Iterable[RatedVideo]) -> int:
    return sum(len(marked.raters[marked.best_rater]) for marked in videos)


def _read(paths: Sequence[Path], folders: Sequence[Path]) -> dict[Path, RatedVideo | None]:
    videos: dict[Path, RatedVideo | None] = {}
    for path in paths:
        if not path.exists():
            raise ActedgeError(f"There is no file or folder at {path}.")
        if path.is_file() and path.suffix.lower() in SUFFIXES:
            marks = read_boundaries(path, list(dict.fromkeys([path.parent, *folders]))).values()
            videos |= {each.path: each for each in marks if each.path}
        else:
            for video in expand_folder(path) if path.is_dir() else [path]:
                videos.setdefault(video.resolve(), None)
    return videos


def _marked(videos: dict[Path, RatedVideo | None]) -> dict[Path, RatedVideo]:
    """Where the raters disagree, a video counts as unlabelled."""
    return {path: m for path, m in videos.items() if m and m.agreement >= LEAST_AGREEMENT}
