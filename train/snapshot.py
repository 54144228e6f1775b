"""A run's state between two steps, in one safetensors file, which holds no code."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from torch import Tensor

from ..common.errors import ActedgeError
from ..common.files import replacing
from .task import Scores

Tensors = dict[str, Tensor]


class TrainHistory(msgspec.Struct):
    """What a run has done so far."""

    losses: list[float] = []
    # The validation of the weights that are kept, and the step after which it was made.
    scores: Scores = {}
    class_scores: Scores = {}
    best_step: int = 0
    samples: int = 0
    # Without validating and saving.
    seconds: float = 0.0
    waiting_s: float = 0.0

    @property
    def samples_per_s(self) -> float:
        return self.samples / self.seconds

    @property
    def waiting_share(self) -> float:
        """The share of the time in which the network waited for data."""
        return self.waiting_s / self.seconds


class Snapshot(msgspec.Struct):
    # What the run was started with. Only the same run may continue it.
    settings: dict[str, Any]
    history: TrainHistory
    scaler: dict[str, Any]
    network: Tensors = {}
    best: Tensors = {}
    optimiser: dict[int, Tensors] = {}

    def write(self, path: Path) -> None:
        parts = {"network": self.network, "best": self.best}
        parts |= {str(index): state for index, state in self.optimiser.items()}
        tensors = {
            f"{part}/{name}": tensor.contiguous()
            for part, named in parts.items()
            for name, tensor in named.items()
        }
        rest = msgspec.json.encode(Snapshot(self.settings, self.history, self.scaler))
        with replacing(path) as scratch:
            try:
                safetensors.torch.save_file(tensors, scratch, {"run": rest.decode()})
            except safetensors.SafetensorError as error:  # Such as a full disk.
                raise ActedgeError(f"Cannot write {path}: {error}.") from error

    @classmethod
    def read(cls, path: Path) -> Snapshot:
        parts: dict[str, Tensors] = defaultdict(dict)
        try:
            with safetensors.safe_open(path, "pt") as file:
                snapshot = msgspec.json.decode((file.metadata() or {}).get("run", ""), type=cls)
                for key in file.offset_keys():
                    part, _, name = key.partition("/")
                    parts[part][name] = file.get_tensor(key).clone()
        except (safetensors.SafetensorError, msgspec.DecodeError) as error:
            raise ActedgeError(f"Cannot resume from {path}: {error}. Delete it.") from error
        snapshot.network, snapshot.best = parts.pop("network"), parts.pop("best", {})
        snapshot.optimiser = {int(index): state for index, state in parts.items()}
        return snapshot
