"""Recognising the format of a path."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ...common.errors import ActedgeError
from ...evaluate.datasets.rows import Mistakes
from ...runtime.video.frame import check_file
from .ava import read_ava
from .coco import read_coco
from .cvat import read_cvat
from .draft import Draft
from .pyskl import read_pyskl
from .segments import has_header, read_class_folders, read_segment_table
from .ucf import is_ucf_layout, read_ucf

_PICKLES = (".pkl", ".pickle")
_TABLES = (".csv", ".tsv", ".txt")
_HELD_OUT = {"val", "valid", "validation", "test"}
# What labels the folder that it lies in, in order of precedence.
_ANNOTATIONS = (
    *("*.xml", "annotations/*.xml", "*/annotations.xml"),
    *("annotations/person_keypoints_train*.json", "annotations/person_keypoints_default.json"),
    *("person_keypoints*.json", "_annotations.coco.json"),
)


def read_path(path: Path, labels: Sequence[str] | None) -> Draft:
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


def _read_folder(root: Path, labels: Sequence[str] | None) -> Draft:
    if is_ucf_layout(root):
        return read_ucf(root)
    # `train` and `test` are not classes.
    names = {path.name.casefold(): path for path in root.iterdir()}
    is_split = "train" in names and not _HELD_OUT.isdisjoint(names)
    if files := _training_part(_annotation_files(root), root):
        drafts, mistakes = [], Mistakes()
        for path in files:
            with mistakes:
                drafts.append(read_path(path, labels))
        mistakes.raise_any()
        return Draft().with_all(drafts)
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
