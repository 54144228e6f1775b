"""Holding out whole videos, so that validation never sees a neighbour of a training frame."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.errors import ActedgeError
from ...runtime.geometry import area
from .dataset import Dataset, LabelledVideo

# The clips of one of UCF101's groups were cut from the same video.
_UCF101_GROUP = re.compile(r"v_\w+_g\d\d(?=_c\d\d)")


def box_labels(video: LabelledVideo) -> list[int]:
    """A label for each action of each person who is in view."""
    limits = video.size_hw[::-1] * 2
    in_view = (key.actions[area(key.boxes_xyxy.clip(0, limits)) > 0] for key in video.keyframes)
    return [label for actions in in_view for label in np.nonzero(actions)[1].tolist()]


def check_apart(training: Iterable[str | Path], validation: Iterable[str | Path]) -> None:
    known = set(map(os.path.realpath, training))
    if both := [str(origin) for origin in validation if os.path.realpath(origin) in known]:
        raise ActedgeError(f"{min(both)} is in both the training and the validation data.")


def held_out_origins(labels: Mapping[str, set[int]], share: float, seed: int) -> set[str]:
    """About `share` of each class's recordings: one at least, but never a class's last."""
    recordings = {origin: recording_of(origin) for origin in labels}
    joined: dict[str, set[int]] = defaultdict(set)
    for origin, each in labels.items():
        joined[recordings[origin]] |= each
    held_out = _held_out(joined, share, seed)
    return {origin for origin in labels if recordings[origin] in held_out}


def recording_of(origin: str) -> str:
    """One file may be named in several ways, as by a link in each of two classes' folders."""
    group = _UCF101_GROUP.match(Path(origin).name)
    return group[0] if group else os.path.realpath(origin)


def _held_out(labels: Mapping[str, set[int]], share: float, seed: int) -> set[str]:
    totals = Counter(label for each in labels.values() for label in each)
    remaining = totals.copy()
    by_rarest = defaultdict(list)
    for origin, each in labels.items():
        by_rarest[min(each, key=lambda label: (remaining[label], label), default=-1)].append(origin)
    rng, held_out = np.random.default_rng(seed), set()

    def is_spare(origin: str) -> bool:
        return all(remaining[label] > 1 for label in labels[origin])

    def hold_out(origin: str) -> None:
        remaining.subtract(labels[origin])
        held_out.add(origin)

    for origins in by_rarest.values():
        for index in rng.permutation(len(origins))[: round(share * len(origins))]:
            if is_spare(origins[index]):
                hold_out(origins[index])
    # Where there is only one class, no score can hide it, and too few recordings all go to use.
    for label in sorted(totals, key=totals.__getitem__) if share and len(totals) > 1 else ():
        if remaining[label] == totals[label]:
            spare = [origin for origin in labels if label in labels[origin] and is_spare(origin)]
            if spare:
                hold_out(spare[rng.integers(len(spare))])
    return held_out


def usable(dataset: Dataset, stages: Collection[str]) -> Dataset:
    """What those stages learn from."""
    return replace(
        dataset,
        videos=[
            video
            for video in dataset.videos
            if "detector" in stages or ("pose" in stages and video.has_joints)
        ],
        clips=dataset.clips if "skeleton" in stages else [],
    )


def split_dataset(
    dataset: Dataset, share: float, seed: int, stages: Collection[str] = ("detector", "skeleton")
) -> tuple[Dataset, Dataset]:
    """Training and validation. A video with a class's boxes may well have no clip of it, so each
    stage's classes count by themselves."""
    dataset, count = usable(dataset, stages), len(dataset.labels)
    classes: dict[str, set[int]] = defaultdict(set)
    for clip in dataset.clips:
        classes[clip.origin].add(clip.label)
    for video in dataset.videos:
        own = classes[str(video.path)]
        if "detector" in stages:
            own.update(count + label for label in box_labels(video))
        if "pose" in stages and video.has_joints:
            own.add(2 * count)
    held_out = held_out_origins(classes, share, seed)

    def part(held: bool) -> Dataset:
        videos = [video for video in dataset.videos if (str(video.path) in held_out) == held]
        clips = [clip for clip in dataset.clips if (clip.origin in held_out) == held]
        return replace(dataset, videos=videos, clips=clips)

    return part(False), part(True)
