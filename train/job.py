"""What a stage proposes to train, and the class rows that it keeps from a checkpoint."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .data.classes import Counts
from .task import Schedule, Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainJob:
    """One network to train. Its state dict becomes `<name>.safetensors`."""

    name: str
    task: Task
    # The stage's own choice, which the recipe's `[train]` table may change.
    schedule: Schedule
    # The keys of the stage's table in the recipe that change, besides `weights`.
    changes: Mapping[str, Any] = field(default_factory=dict)
    counts: Counts = field(default_factory=dict)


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


def may_mirror(labels: Sequence[str], choice: bool | None) -> bool:
    """Unless the user has chosen, not where a mirror would turn one class into another."""
    if choice is not None:
        return choice
    sided = [label for label in labels if re.search("left|right|clockwise", label, re.IGNORECASE)]
    if sided:
        logger.info("Not mirroring the examples, because of the label %s.", sided[0])
    return not sided
