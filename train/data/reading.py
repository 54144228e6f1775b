"""From the paths that a user gives to labelled material."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from tqdm import tqdm

from ...common.errors import ActedgeError
from ...evaluate.datasets.rows import Mistakes
from ...runtime.pipeline import Pipeline
from .draft import Draft
from .formats import read_path
from .labelling import label_segments
from .material import Material
from .posing import Tracks
from .watching import Watcher

log = logging.getLogger(__name__)

_MOST_LOGGED = 10


def read_material(
    paths: Iterable[str | os.PathLike[str]],
    *,
    labeller: str | os.PathLike[str] | Callable[[], Path] | None = None,
    labels: Sequence[str] | None = None,
    skeletons: bool = True,
    pair_labels: Collection[str] = (),
    cache: Path | None = None,
    threads: int | None = None,
) -> Material:
    """Read and join every path, whatever its format. All are checked before any network runs.

    `labeller` is the bundle that finds the people where the files do not say, or a function that
    makes one, called only if one is needed. With `skeletons`, it also gives joints to boxes that
    have none. `labels` fixes the classes and their order. A clip of one of `pair_labels` is about
    two people. What the bundle saw is kept in the folder `cache`, for the next run.
    """
    draft = read_draft(paths, labels)
    return complete(draft, labeller, skeletons, pair_labels, cache, threads)


def complete(
    draft: Draft,
    labeller: str | os.PathLike[str] | Callable[[], Path] | None,
    skeletons: bool,
    pair_labels: Collection[str],
    cache: Path | None,
    threads: int | None = None,
) -> Material:
    """The slow half of `read_material`, in which the networks run."""
    if draft.segments and labeller is None:
        raise ActedgeError(
            f"{draft.segments[0].where} says what happens but not where the people are. "
            "Give a bundle that finds them."
        )
    tracks = [Tracks(video) for video in draft.videos] if skeletons else []
    draft.clips += [clip for each in tracks for clip in each.drawn_clips()]
    boxed = [each for each in tracks if each.boxed]
    if labeller is not None and (draft.segments or boxed):
        with Pipeline(labeller() if callable(labeller) else labeller, threads=threads) as pipeline:
            watcher = Watcher(pipeline, cache)
            if draft.segments:
                label_segments(draft, watcher, pair_labels)
            if boxed and watcher.manifest.pose:
                for each in tqdm(boxed, "Finding joints", unit="video", disable=None):
                    draft.clips += each.posed_clips(watcher)
    report = "".join(f"\n  {line}" for line in draft.skipped[:_MOST_LOGGED])
    if len(draft.skipped) > _MOST_LOGGED:
        report += f"\n  and {len(draft.skipped) - _MOST_LOGGED} more"
    if not draft.videos and not draft.clips:
        raise ActedgeError(f"The data holds nothing to train on.{report}")
    if report:
        log.warning("Skipped:%s", report)
    return Material(draft.labels, draft.videos, draft.clips, draft.skipped, draft.given_labels())


def read_draft(paths: Iterable[str | os.PathLike[str]], labels: Sequence[str] | None) -> Draft:
    """The quick half of `read_material`."""
    whole, mistakes = Draft(list(labels or ())), Mistakes()
    drafts = []
    for path in {path.resolve(): path for path in map(Path, paths)}.values():
        with mistakes:
            drafts.append(read_path(path, labels))
            if labels and (new := [each for each in drafts[-1].labels if not whole.knows(each)]):
                raise ActedgeError(
                    f"{path} has the label {new[0]!r}, which is none of {', '.join(labels)}."
                )
    mistakes.raise_any()
    return whole.with_all(drafts)
