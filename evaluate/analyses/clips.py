"""How well the clips stage classifies, finds and compares labelled videos."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...common.toml_files import suggestion
from ...runtime.analyses.clips import Describer
from ...runtime.pipeline import Pipeline
from ...runtime.results import Floats, Ints
from ...runtime.video import ArraySource, Source, VideoFile
from ...runtime.video.find import find_sources
from ..datasets.clips import (
    SEGMENT_HEADINGS,
    clip_in,
    clip_rows,
    is_clip_list,
    read_clip_list,
    span_in,
)
from ..datasets.rows import Mistakes
from ..protocols import progress

_BLOCK_ROWS = 1024
# A clip's four features take 66 kB, so only so many are kept.
_MOST_CLIPS = 1024
_MOST_PAIRS = 2000


class _Labelled(NamedTuple):
    path: Path
    label: str
    start_s: float = 0.0
    end_s: float = math.inf


def evaluate_clips(pipeline: Pipeline, data: Path, annotations: Path) -> SimpleNamespace:
    """Top-1 and top-5, search and same-action figures: those that the bundle and labels allow."""
    describer, clips = Describer(pipeline), _read(data, annotations)
    known = {label.casefold(): label for label in describer.labels}
    truth = np.array([known.get(clip.label.casefold(), clip.label.casefold()) for clip in clips])
    # Search and comparison are meant for classes that the bundle has never seen, too.
    classifies = any(label in describer.labels for label in truth)
    if classifies and (odd := [c.label for c in clips if c.label.casefold() not in known]):
        raise ActedgeError(
            f"{annotations} has {odd[0]!r}, which is not one of the bundle's labels."
            + suggestion(odd[0], describer.labels)
        )
    paired, kept, descriptors, choices = to_pair(len(clips)), {}, [], []
    for row, clip in enumerate(progress(clips, "clip")):
        description = describer.describe(_open(clip))
        descriptors.append(description.descriptor)
        choices.append([label for label, _ in description.best(5)])
        if row in paired:
            kept[row] = description

    figures: dict[str, Any] = {"clips": len(clips)}
    if classifies:
        hits = np.array(choices) == truth[:, None]
        figures |= {"top1": hits[:, 0].mean(), "top5": hits.any(1).mean()}
        by_label = {label: hits[truth == label, 0].mean() for label in sorted(set(truth.tolist()))}
        figures["top1_by_label"] = by_label
    _, videos = np.unique([str(clip.path.resolve()) for clip in clips], return_inverse=True)
    if videos.any():
        figures["nearest_top1"] = nearest_top1(np.array(descriptors), truth, videos)
    pairs, same = draw_pairs(truth[list(kept)])
    if describer.settings.same_weights and len(pairs):
        described = list(kept.values())
        chances = np.array([describer.same(described[a], described[b]) for a, b in pairs])
        figures |= {"pairs": len(pairs), "same_accuracy": ((chances > 0.5) == same).mean()}
        figures["same_auc"] = roc_auc(chances, same)
    return SimpleNamespace(**figures)


def nearest_top1(descriptors: Floats, labels: NDArray[Any], videos: Ints) -> float:
    """How often the most similar clip from another video has the same label."""
    right = 0
    for start in range(0, len(labels), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        similarities = descriptors[rows] @ descriptors.T
        similarities[videos[rows, None] == videos] = -np.inf
        right += int((labels[similarities.argmax(1)] == labels[rows]).sum())
    return right / len(labels)


def roc_auc(scores: NDArray[Any], positive: NDArray[np.bool_]) -> float:
    return float(np.sign(scores[positive, None] - scores[~positive]).mean() + 1) / 2


def _read(data: Path, annotations: Path) -> Sequence[_Labelled]:
    if is_clip_list(annotations):
        return [_Labelled(*clip) for clip in read_clip_list(annotations, [data])]
    clips, mistakes = [], Mistakes()
    for row in clip_rows(annotations, SEGMENT_HEADINGS, mistakes):
        with mistakes:
            clip = clip_in(row)
            if not (data / clip.file).exists():
                raise row.error(f"{data / clip.file} does not exist")
            clips.append(_Labelled(data / clip.file, " ".join(clip.label.split()), *span_in(row)))
    mistakes.raise_any()
    return list(dict.fromkeys(clips))


def _open(clip: _Labelled) -> Path | Source:
    start_s, end_s = clip.start_s, clip.end_s
    if (start_s, end_s) == (0, math.inf):
        return clip.path
    source = find_sources([clip.path])[0]
    if isinstance(source, VideoFile):
        return source.segment(start_s, end_s)
    frames = ((each.time_s, each.image) for each in source if start_s <= each.time_s < end_s)
    return ArraySource(f"{source.name}[{start_s:g}-{end_s:g} s]", frames)


def to_pair(clips: int, seed: int = 0) -> set[int]:
    """Which of so many clips to keep the features of."""
    return set(np.random.default_rng(seed).permutation(clips)[:_MOST_CLIPS].tolist())


def draw_pairs(labels: Ints, seed: int = 0) -> tuple[Ints, NDArray[np.bool_]]:
    """[pairs, 2] places in `labels`, and whether each pair's are equal. There may be none."""
    pairs = np.transpose(np.triu_indices(len(labels), 1))
    alike = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    count = min(int(alike.sum()), int((~alike).sum()), _MOST_PAIRS // 2)
    rng = np.random.default_rng(seed)
    drawn = np.concatenate([rng.permutation(pairs[kind])[:count] for kind in (alike, ~alike)])
    return drawn, np.arange(len(drawn)) < count
