"""From the paths that a user gives to labelled material."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from ...evaluate.mistakes import Mistakes
from ...runtime.errors import ActedgeError
from ...runtime.pipeline import Pipeline
from .draft import Draft
from .labelling import label_segments
from .material import Material
from .segments import read_class_folders, read_segment_table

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
    draft = _read_all([Path(path) for path in paths], labels)
    if draft.segments:
        if labeller is None:
            raise ActedgeError(
                f"{draft.segments[0].where} says what happens but not where the people are. "
                "Give a bundle that finds them."
            )
        with Pipeline(labeller() if callable(labeller) else labeller, threads=threads) as pipeline:
            label_segments(draft, pipeline, pair_labels, cache)
    report = "".join(f"\n  {line}" for line in draft.skipped[:_MOST_LOGGED])
    if len(draft.skipped) > _MOST_LOGGED:
        report += f"\n  and {len(draft.skipped) - _MOST_LOGGED} more"
    if not draft.videos and not draft.clips:
        raise ActedgeError(f"The data holds nothing to train on.{report}")
    if report:
        log.warning("Skipped:%s", report)
    return Material(draft.labels, draft.videos, draft.clips, draft.skipped)


def _read_all(paths: list[Path], labels: Sequence[str] | None) -> Draft:
    whole, mistakes = Draft(list(labels or ())), Mistakes()
    drafts = {}
    for path in dict.fromkeys(paths):
        with mistakes:
            drafts[path] = _read(path)
    if labels is None:
        for draft in drafts.values():
            for label in draft.labels:
                whole.column(label)
    for path, draft in drafts.items():
        try:
            whole.include(draft)
        except ActedgeError as error:
            mistakes.add(ActedgeError(f"{path} has {error}"))
    mistakes.raise_any()
    return whole


def _read(path: Path) -> Draft:
    if path.is_dir():
        return read_class_folders(path)
    if draft := read_segment_table(path):
        return draft
    raise ActedgeError(f"{path} needs a header row with the columns `file` and `label`.")
