"""What `actedge train` gives an analysis's module.

The module has `teach(course) -> dict`, which trains and returns the changes to its table.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ..export.recipe.schema import StageTraining, Training
from .data.classes import Counts, announce, require_examples
from .loop import train
from .output import Output
from .processes import start_accelerator
from .snapshot import TrainHistory
from .stages import adjusted
from .task import Schedule, Scores, Task


@dataclass(frozen=True)
class TrainContext:
    table: Any
    settings: Training
    data: list[Path]
    validation: list[Path]
    output: Output
    runs: dict[str, tuple[Schedule, TrainHistory]] = field(default_factory=dict)
    # For the report: what was learned without the loop, by name.
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    counts: Counts = field(default_factory=dict)
    held_out: list[str] = field(default_factory=list)
    # By network.
    class_scores: dict[str, Scores] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.output.folder

    @property
    def cache(self) -> Path:
        """Shared by all processes, kept when a run is interrupted, and deleted once it is done."""
        return self.output.cache / "data"

    def record_split(self, stage: str, unit: str, counts: Counts, held_out: Iterable[Path]) -> None:
        """Refuses a class that has nothing to learn from."""
        require_examples(stage, counts)
        announce(stage, unit, counts)
        self.counts.update(counts)
        self.held_out.extend(map(str, held_out))

    def fit(
        self, name: str, task: Task, schedule: Schedule, overrides: StageTraining | None = None
    ) -> TrainHistory:
        """Train in place. A run that is resumed comes here again, with the same names."""
        schedule = adjusted(schedule, overrides or StageTraining(), self.settings)
        history = train(task, schedule, self.output.logs / name, name)
        self.runs[name] = schedule, history
        self.class_scores[name] = history.class_scores
        return history

    def save(self, name: str, network: nn.Module) -> str:
        if start_accelerator().is_main_process:
            self.output.write_weights(name, network)
        return f"{name}.safetensors"
