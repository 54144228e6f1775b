"""How many examples each class has, and scores that say which classes they cover."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...common.errors import ActedgeError
from ..task import Scores

logger = logging.getLogger(__name__)

# Before a label, in a task's scores.
OF_CLASS = "class/"
_MOST_NAMED = 3


class Count(NamedTuple):
    training: int
    validation: int


Counts: TypeAlias = dict[str, Count]


def count_examples(
    labels: Sequence[str], training: Iterable[int], validation: Iterable[int]
) -> Counts:
    """From the label of each example."""
    trained, held_out = Counter(training), Counter(validation)
    return {label: Count(trained[index], held_out[index]) for index, label in enumerate(labels)}


def require_examples(stage: str, counts: Counts, remedy: str = "") -> None:
    if empty := [label for label, count in counts.items() if not count.training]:
        raise ActedgeError(
            f"The {stage} stage has no example left to train on for {', '.join(empty)}. "
            f"Add some, or take {'them' if empty[1:] else 'it'} out of the data. {remedy}".strip()
        )


def announce(stage: str, unit: str, counts: Counts) -> None:
    each = ", ".join(f"{label} {n.training} + {n.validation}" for label, n in counts.items())
    logger.info("%s: %s for training + validation: %s.", stage, unit, each)
    unseen = [label for label, count in counts.items() if not count.validation]
    if 0 < len(unseen) < len(counts):
        logger.warning("%s: nothing validates %s.", stage, ", ".join(unseen))


def class_scores(overall: Scores, by_class: Mapping[str, float], labels: Sequence[str]) -> Scores:
    """Both kinds in one. An `overall` score that leaves out a class says so in its name."""
    unseen = [label for label in labels if label not in by_class]
    which = " and ".join(unseen) if len(unseen) <= _MOST_NAMED else f"{len(unseen)} classes"
    named = {f"{key} without {which}" if unseen else key: value for key, value in overall.items()}
    return named | {OF_CLASS + label: score for label, score in by_class.items()}


def recalls(found: NDArray[Any], truth: NDArray[Any], labels: Sequence[str]) -> Scores:
    """The share of each class's examples that are given that class."""
    return {labels[n]: float(np.mean(found[truth == n] == n)) for n in np.unique(truth).tolist()}


def parted(scores: Scores) -> tuple[Scores, Scores]:
    """The overall scores, and each class's."""
    overall = {key: float(v) for key, v in scores.items() if not key.startswith(OF_CLASS)}
    return overall, {k[len(OF_CLASS) :]: float(v) for k, v in scores.items() if k not in overall}


def top1_scores(name: str, found: ArrayLike, truth: ArrayLike, labels: Sequence[str]) -> Scores:
    overall = {name: float(np.mean(np.equal(found, truth)))}
    return class_scores(overall, recalls(np.asarray(found), np.asarray(truth), labels), labels)


def shared_classes(
    name: str, old: Sequence[str], new: Sequence[str]
) -> tuple[list[int], list[int]]:
    """The rows in `old`, and those in `new`, of the labels that both have. Says which they are."""
    kept = [label for label in new if label in old]
    logger.info(
        "%s: fine-tuning the checkpoint. Classes kept: %s. New: %s.",
        name,
        ", ".join(kept) or "none",
        ", ".join(label for label in new if label not in old) or "none",
    )
    return [old.index(label) for label in kept], [new.index(label) for label in kept]
