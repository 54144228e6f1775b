"""From the paths that a user gives to a data set, in whatever format each one is."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from ...common.errors import ActedgeError
from ...evaluate.datasets.rows import Mistakes
from ...runtime.pipeline import Pipeline
from ...runtime.video.frame import check_file
from .auto_label import AutoLabeller
from .ava import read_ava
from .coco import read_coco
from .cvat import read_cvat
from .dataset import Dataset
from .labelling import Tracks, label_segments
from .pyskl import read_pyskl
from .segments import has_header, read_class_folders, read_segment_table
from .ucf import is_ucf_layout, read_ucf

log = logging.getLogger(__name__)

_MOST_LOGGED = 10
_PICKLES = (".pkl", ".pickle")
_TABLES = (".csv", ".tsv", ".txt")
_HELD_OUT = {"val", "valid", "validation", "test"}
# What labels the folder that it lies in, in order of precedence.
_ANNOTATIONS = (
    *("*.xml", "annotations/*.xml", "*/annotations.xml"),
    *("annotations/person_keypoints_train*.json", "annotations/person_keypoints_default.json"),
    *("person_keypoints*.json", "_annotations.coco.json"),
)


def read_material(
    paths: Iterable[str | os.PathLike[str]],
    *,
    labeller: str | os.PathLike[str] | Callable[[], Path] | None = None,
    labels: Sequence[str] | None = None,
    skeletons: bool = True,
    pair_labels: Collection[str] = (),
    cache: Path | None = None,
    threads: int | None = None,
) -> Dataset:
    """Read and join every path, whatever its format. All are checked before any network runs.

    `labeller` is the bundle that finds the people where the files do not say, or a function that
    makes one, called only if one is needed. With `skeletons`, it also gives joints to boxes that
    have none. `labels` fixes the classes and their order. A clip of one of `pair_labels` is about
    two people. What the bundle saw is kept in the folder `cache`, for the next run.
    """
    raw = read_raw(paths, labels)
    return complete(raw, labeller, skeletons, pair_labels, cache, threads)


def complete(
    raw: Dataset,
    labeller: str | os.PathLike[str] | Callable[[], Path] | None,
    skeletons: bool,
    pair_labels: Collection[str],
    cache: Path | None,
    threads: int | None = None,
) -> Dataset:
    """The slow half of `read_material`, in which the networks run."""
    if raw.segments and labeller is None:
        raise ActedgeError(
            f"{raw.segments[0].where} says what happens but not where the people are. "
            "Give a bundle that finds them."
        )
    tracks = [Tracks(video) for video in raw.videos] if skeletons else []
    raw.clips += [clip for each in tracks for clip in each.drawn_clips()]
    boxed = [each for each in tracks if each.boxed]
    if labeller is not None and (raw.segments or boxed):
        with Pipeline(labeller() if callable(labeller) else labeller, threads=threads) as pipeline:
            auto_labeller = AutoLabeller(pipeline, cache)
            if raw.segments:
                label_segments(raw, auto_labeller, pair_labels)
            if boxed and auto_labeller.manifest.pose:
                for each in tqdm(boxed, "Finding joints", unit="video", disable=None):
                    raw.clips += each.posed_clips(auto_labeller)
    report = "".join(f"\n  {line}" for line in raw.skipped[:_MOST_LOGGED])
    if len(raw.skipped) > _MOST_LOGGED:
        report += f"\n  and {len(raw.skipped) - _MOST_LOGGED} more"
    if not raw.videos and not raw.clips:
        raise ActedgeError(f"The data holds nothing to train on.{report}")
    if report:
        log.warning("Skipped:%s", report)
    return replace(raw, given_labels=raw.used_labels(), segments=[])


def read_path(path: Path, labels: Sequence[str] | None) -> Dataset:
    if path.is_dir():
        return _read_folder(path, labels)
    name, _, split = str(path).rpartition("#")
    if Path(name).suffix.lower() in _PICKLES:
        path = Path(name)
    check_file(path)
    suffix = path.suffix.lower()
    if suffix in _PICKLES:
        return read_pyskl(path, split if path == Path(name) else "", labels)
    if suffix == ".xml":
        return read_cvat(path)
    if suffix == ".json":
        return read_coco(path)
    if suffix not in _TABLES:
        raise ActedgeError(
            f"{path} holds no labels. Give a folder for each class, a .csv of file, start, end and "
            "label, AVA's .csv, CVAT's .xml, COCO's .json, PYSKL's .pkl or a UCF101-24 folder."
        )
    if table := read_segment_table(path):
        return table
    if suffix == ".txt":
        for root in filter(is_ucf_layout, (path.parent, path.resolve().parent.parent)):
            return read_ucf(root, path)
    if not any(path.parent.glob("*.pbtxt")):
        raise ActedgeError(
            f"{path} needs a header row with the columns `file` and `label`, or, if it is in "
            "AVA's format, a label map (.pbtxt) beside it."
        )
    return read_ava(path)


def read_raw(
    paths: Iterable[str | os.PathLike[str]],
    labels: Sequence[str] | None,
    read: Callable[[Path, Sequence[str] | None], Dataset] = read_path,
) -> Dataset:
    """The quick half of `read_material`."""
    whole, mistakes = Dataset(list(labels or ())), Mistakes()
    parts = []
    for path in {path.resolve(): path for path in map(Path, paths)}.values():
        with mistakes:
            parts.append(read(path, labels))
            if labels and (new := [each for each in parts[-1].labels if not whole.knows(each)]):
                raise ActedgeError(
                    f"{path} has the label {new[0]!r}, which is none of {', '.join(labels)}."
                )
    mistakes.raise_any()
    return whole.with_all(parts)


def _read_folder(root: Path, labels: Sequence[str] | None) -> Dataset:
    if is_ucf_layout(root):
        return read_ucf(root)
    # `train` and `test` are not classes.
    names = {path.name.casefold(): path for path in root.iterdir()}
    is_split = "train" in names and not _HELD_OUT.isdisjoint(names)
    if files := _training_part(_annotation_files(root), root):
        return read_raw(files, None)
    if is_split:
        return read_path(names["train"], labels)
    return read_class_folders(root)


def _training_part(files: list[Path], root: Path) -> list[Path]:
    """Beside `train.xml` or `train/annotations.xml`, those of `val` and `test` are not read."""
    words = {path: re.findall("[a-z]+", str(path.relative_to(root)).casefold()) for path in files}
    if not any("train" in own for own in words.values()):
        return files
    return [path for path, own in words.items() if "train" in own or _HELD_OUT.isdisjoint(own)]


def _annotation_files(root: Path) -> list[Path]:
    def shown(pattern: str) -> list[Path]:
        return sorted(path for path in root.glob(pattern) if not path.name.startswith("."))

    tables = [
        path
        for path in [*shown("*.[cC][sS][vV]"), *shown("annotations/*.csv")]
        if "cluded_timestamps" not in path.name
        and (any(path.parent.glob("*.pbtxt")) or has_header(path))
    ]
    if len(tables) > 1:
        training = [path for path in tables if "train" in path.stem.casefold()]
        if len(training) != 1:
            raise ActedgeError(
                f"{root} holds {', '.join(p.name for p in tables)}. Give one of them."
            )
        return training
    return tables or next(filter(None, map(shown, _ANNOTATIONS)), [])
