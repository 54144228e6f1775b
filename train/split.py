"""Holding out whole videos, so that validation never sees a neighbour of a training frame."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from .data.material import Material

# The clips of one of UCF101's groups were cut from the same video.
_UCF101_GROUP = re.compile(r"v_\w+_g\d\d(?=_c\d\d)")


def labels_by_origin(material: Material) -> dict[str, set[int]]:
    labels: dict[str, set[int]] = defaultdict(set)
    for clip in material.clips:
        labels[clip.origin].add(clip.label)
    for video in material.videos:
        present = labels[str(video.path)]
        for keyframe in video.keyframes:
            present.update(np.nonzero(keyframe.actions)[1].tolist())
    return labels


def held_out_origins(labels: Mapping[str, set[int]], share: float, seed: int) -> set[str]:
    """About `share` of each class's recordings, but never a class's last."""
    recordings = {origin: _recording(origin) for origin in labels}
    joined: dict[str, set[int]] = defaultdict(set)
    for origin, each in labels.items():
        joined[recordings[origin]] |= each
    held_out = _held_out(joined, share, seed)
    return {origin for origin in labels if recordings[origin] in held_out}


def _recording(origin: str) -> str:
    """One file may be named in several ways, as by a link in each of two classes' folders."""
    group = _UCF101_GROUP.match(Path(origin).name)
    return group[0] if group else os.path.realpath(origin)


def _held_out(labels: Mapping[str, set[int]], share: float, seed: int) -> set[str]:
    remaining = Counter(label for each in labels.values() for label in each)
    by_rarest = defaultdict(list)
    for origin, each in labels.items():
        by_rarest[min(each, key=lambda label: (remaining[label], label), default=-1)].append(origin)
    rng, held_out = np.random.default_rng(seed), set()
    for origins in by_rarest.values():
        for index in rng.permutation(len(origins))[: round(share * len(origins))]:
            if all(remaining[label] > 1 for label in labels[origins[index]]):
                remaining.subtract(labels[origins[index]])
                held_out.add(origins[index])
    return held_out


def split_material(material: Material, share: float, seed: int) -> tuple[Material, Material]:
    """Training and validation."""
    held_out = held_out_origins(labels_by_origin(material), share, seed)

    def part(held: bool) -> Material:
        videos = [video for video in material.videos if (str(video.path) in held_out) == held]
        clips = [clip for clip in material.clips if (clip.origin in held_out) == held]
        return replace(material, videos=videos, clips=clips)

    return part(False), part(True)
