"""What `actedge train` gives an analysis's module.

The module has `teach(course) -> dict`, which trains and returns the changes to its table.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ...export.recipe_training import StageTraining, Training
from ..loop import train
from ..output import Output
from ..processes import start_accelerator
from ..snapshot import History
from ..stages import adjusted
from ..task import Schedule, Task


@dataclass(frozen=True)
class Course:
    table: Any
    settings: Training
    data: list[Path]
    validation: list[Path]
    output: Output
    runs: dict[str, tuple[Schedule, History]] = field(default_factory=dict)
    # For the report: what was learned without the loop, by name.
    figures: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.output.folder

    @property
    def cache(self) -> Path:
        """Shared by all processes, kept when a run is interrupted, and deleted once it is done."""
        return self.output.cache / "data"

    def fit(
        self, name: str, task: Task, schedule: Schedule, overrides: StageTraining | None = None
    ) -> History:
        """Train in place. A run that is resumed comes here again, with the same names."""
        schedule = adjusted(schedule, overrides or StageTraining(), self.settings)
        history = train(task, schedule, self.output.logs / name, name)
        self.runs[name] = schedule, history
        return history

    def save(self, name: str, network: nn.Module) -> str:
        if start_accelerator().is_main_process:
            self.output.write_weights(name, network)
        return f"{name}.safetensors"
