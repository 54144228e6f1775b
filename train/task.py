"""What the training loop needs to know of a model, and how long and fast to train it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

Example: TypeAlias = Mapping[str, NDArray[Any]]
Batch: TypeAlias = dict[str, Tensor]
Scores: TypeAlias = dict[str, float]


class Examples(Protocol):
    """A data set. Worker processes get a copy, so it should not hold the network."""

    def __len__(self) -> int: ...

    def example(self, index: int, rng: np.random.Generator) -> Example:
        """Named arrays, which depend on nothing but the arguments.

        That is what makes a resumed run, and one on several processes, see the same batches.
        Arrays whose first axis differs within a batch, such as boxes, are padded with zeros.
        """


class Task(Protocol):
    @property
    def network(self) -> nn.Module:
        """All that is trained and saved. A batch norm whose weight is frozen stays as it is."""

    @property
    def examples(self) -> Examples: ...

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """The named terms of the loss, which the loop adds up. Each is a mean over the batch.

        The batch is on the network's device, and autocast is on. Divide by anything but the
        batch size through `processes.divisor`.
        """

    def validate(self) -> Scores:
        """Scores on held-out data, or none. The best weights have the highest first score.

        `classes.class_scores` adds those of each class.
        """


@dataclass(frozen=True)
class Schedule:
    """The rate warms up, holds, and falls linearly to `final_share` of itself."""

    steps: int
    batch: int  # Over all processes.
    learning_rate: float
    optimiser: Literal["muon", "adamw"] = "muon"
    weight_decay: float = 0.05
    final_share: float = 0.0
    # Multiplies the rate of the parameters whose names start with a key.
    rate_factors: Mapping[str, float] = field(default_factory=dict)
    validations: int = 8
    seed: int = 0
    mixed_precision: Literal["auto", "no", "fp16", "bf16"] = "auto"
    # Processes that prepare batches. By default, some beside a GPU and none on a CPU.
    workers: int | None = None
