"""Holding out whole videos, so that validation never sees a neighbour of a training frame."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .data.material import Material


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
    """About `share` of each class's origins, but never a class's last."""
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
