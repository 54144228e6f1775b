"""A stage's labels: a list, the name of a built-in list, or a text file."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path

from ...common.errors import ActedgeError
from ...common.files import read_text
from .schema import Labels

_BUILT_IN = Path(str(files("actedge.recipes")), "labels")


def read_labels(labels: Labels | None, count: int, stage: str) -> list[str]:
    """The names of a network's `count` classes."""
    if labels is None:
        return [f"{stage} class {index}" for index in range(count)]
    labels = label_list(labels)
    if len(labels) != count:
        raise ActedgeError(
            f"The {stage} checkpoint has {count} classes, but the recipe lists {len(labels)} "
            f"labels. Use the matching checkpoint, or set {stage}.labels."
        )
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise ActedgeError(f"{stage}.labels has {repeated[0]!r} more than once.")
    return labels


def label_list(labels: Labels | None) -> list[str]:
    if not isinstance(labels, str):
        return labels or []
    path = _BUILT_IN / f"{labels}.txt" if is_built_in_list(labels) else Path(labels)
    return [line.strip() for line in read_text(path, "labels").splitlines() if line.strip()]


def is_built_in_list(name: str) -> bool:
    return name in {path.stem for path in _BUILT_IN.glob("*.txt")}
