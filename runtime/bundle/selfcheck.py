"""Comparing a model's outputs with the checkpoint's, and remembering what was found."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...common.files import replacing
from ...engines import Backend, cache_dir
from .folder import Bundle
from .forms import Fallback
from .manifest import Role, StoredFile, Variant
from .model import INPUT, Model, Outputs

# With no fault at all, a near-tie in an argmax moves a joint any distance, and the exponential of
# an empty cell's noise gives a box of any size. So these outputs are judged by their bulk.
_ERRATIC_OUTPUTS = ("keypoints", "boxes")
_BULK = 0.8


@dataclass(frozen=True)
class OutputCheck:
    role: Role
    output: str
    batch: int
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        return (
            f"the {self.role} stage's output `{self.output}` is off by {self.error:.2g} "
            f"(tolerance {self.tolerance:.2g}) in a batch of {self.batch}"
        )


def self_check(bundle: Bundle, role: Role, variant: Variant, model: Model) -> list[OutputCheck]:
    """Each output's worst error on the stored samples, at the smallest, usual and largest batch.

    On a GPU these are replays, since a model's CUDA graphs are captured as it loads. Every sample
    goes through every row, and rows are judged apart. So one wrong row is not lost among the right
    ones, and outputs that are left over from the run before do not pass.

    The samples are generated scenes, on which INT8 that was fitted to footage is biased. So an INT8
    engine may match either the checkpoint or the simulation, which the export checked on footage.
    """
    expected = bundle.arrays(bundle.manifest.models[role].samples)
    samples = expected.pop(INPUT)
    right = list(filter(None, (expected, simulated_outputs(bundle, role, variant))))
    count = len(samples)
    parts = [part for index in range(count) for part in model.inputs_for(samples[index:][:1])]
    checks: dict[str, list[OutputCheck]] = {name: [] for name in variant.tolerances}
    for batch in sorted(set(batch_limits(variant))):
        turns = [
            model.run([parts[(row + turn) % count] for row in range(batch)])
            for turn in range(count)
        ]
        for name, tolerance in variant.tolerances.items():
            by_turn = [np.array_split(outputs[name], batch) for outputs in turns]
            for row in range(batch):
                actual = np.concatenate([by_turn[(i - row) % count][row] for i in range(count)])
                error = min(output_error(name, each[name], actual) for each in right)
                checks[name].append(OutputCheck(role, name, batch, error, tolerance))
    return [max(each, key=lambda check: check.error) for each in checks.values()]


def simulated_outputs(bundle: Bundle, role: Role, variant: Variant) -> Outputs:
    """What the export's simulation gave for the stored samples. Only INT8 has any."""
    stored = bundle.manifest.models[role].simulated
    is_int8 = variant.network.precision == "int8"
    return bundle.arrays(stored) if is_int8 and isinstance(stored, StoredFile) else {}


def batch_limits(variant: Variant) -> list[int]:
    """The smallest, usual and largest batch of the network."""
    limits = variant.network.shapes.values()
    return [min((shapes[index][0] for shapes in limits), default=1) for index in range(3)]


def output_error(name: str, expected: NDArray[Any], actual: NDArray[Any]) -> float:
    """The size of the difference over that of `expected`, usually as root mean squares."""
    if expected.shape != actual.shape or not np.isfinite(actual).all():
        return math.inf
    if not expected.size:
        return 0.0
    difference = actual.astype(np.float64) - expected
    size = _bulk if name in _ERRATIC_OUTPUTS else _rms
    return size(difference) / max(size(expected), 1e-6)


def _bulk(values: NDArray[Any]) -> float:
    return float(np.quantile(np.abs(values), _BULK))


def _rms(values: NDArray[Any]) -> float:
    return math.sqrt(np.square(values, dtype=np.float64).mean())


class _Findings(msgspec.Struct):
    chosen: str | None = None
    refused: dict[str, Fallback] = {}


class CheckCache:
    """The form that runs and those that were refused, by name. Each change is saved at once."""

    def __init__(self, backend: Backend, subject: object) -> None:
        key = hashlib.sha256(msgspec.json.encode([backend.fingerprint, subject])).hexdigest()
        self._backend = backend
        self._path = cache_dir() / "checked" / f"{key[:32]}.json"
        try:
            found = msgspec.json.decode(self._path.read_bytes(), type=_Findings)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            found = _Findings()
        self.chosen, self.refused = found.chosen, found.refused

    def choose(self, form: str | None) -> None:
        self.chosen = form
        # With a read-only cache, the check simply runs at every start.
        with suppress(ActedgeError, OSError), replacing(self._path) as scratch:
            scratch.write_bytes(msgspec.json.encode(_Findings(self.chosen, self.refused)))

    def refuse(self, *fallbacks: Fallback) -> None:
        self.refused |= {fallback.refused: fallback for fallback in fallbacks}
        self.choose(None)

    def clear(self) -> None:
        self.refused = {}
        self.choose(None)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """An engine that had to be built again is not the one that was checked."""
        builds = self._backend.builds
        try:
            yield
        finally:  # Ctrl-C too leaves the new engine in the cache.
            if self._backend.builds > builds:
                self.choose(None)
