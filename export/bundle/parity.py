"""Checking a model against its checkpoint, and storing it in each form that a backend takes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ...calib.dialects import Realised
from ...calib.qdq_lint import lint
from ...common.errors import ActedgeError
from ...engines import Dialect, Precision
from ...evaluate.parity.stages import RAW_ERROR_LIMITS, raw_error, raw_outputs
from ...runtime.bundle.manifest import Manifest, Role, StoredGraph, Variant
from ...runtime.bundle.model import INPUT, Outputs
from ...runtime.bundle.selfcheck import output_error
from ...runtime.preprocess.image_ops import CROP, RESIZE
from ..exportable import POSE_BATCHES, Batches, Exportable
from ..precision.graphs import StageGraphs
from ..precision.lowering import Lowered
from .imaging import crop_graph, resize_graph
from .writer import BundleWriter

_STORED_SAMPLES = 2

# A device rounds in other places than the simulation does, so its self-check allows this many
# times the simulated error, and never less than the floor.
_DEVICE_MARGIN = 3
# INT8 that was fitted to footage is biased on generated scenes, and every right engine shares that
# bias with the simulation. At least this share of the error there still counts as rounding.
_LEAST_ROUNDING = 0.25
_TOLERANCE_FLOORS: dict[Precision, float] = {"fp32": 2e-3, "fp16": 0.03, "int8": 0.1}


@dataclass(frozen=True)
class StoredSamples:
    """The inputs of a self-check, and the checkpoint's outputs. They travel with the bundle."""

    inputs: NDArray[Any]
    expected: Outputs
    # What the simulation of INT8 gives for them.
    simulated: Outputs = field(default_factory=dict)

    @classmethod
    def choose(
        cls, network: Exportable, generated: NDArray[Any], lowered: Lowered
    ) -> StoredSamples:
        """The samples that INT8 gets most nearly right, which are most like its footage."""
        if lowered.precision != "int8":
            return cls(generated[:_STORED_SAMPLES], network.reference(generated[:_STORED_SAMPLES]))
        both = network.reference(generated), lowered.simulated().model().evaluate(generated)
        errors = [
            [output_error(name, *row) for row in zip(both[0][name], both[1][name], strict=True)]
            for name in both[0]
        ]
        best = np.argsort(np.sum(errors, axis=0), kind="stable")[:_STORED_SAMPLES]
        return cls(generated[best], *({n: array[best] for n, array in o.items()} for o in both))

    def write(self, writer: BundleWriter, role: Role) -> dict[str, Any]:
        """Returns the fields of a `StoredModel` that name the files."""
        files = {"samples": {INPUT: self.inputs, **self.expected}, "simulated": self.simulated}
        return {
            k: writer.add_arrays(f"{role}.{k}", arrays) for k, arrays in files.items() if arrays
        }


@dataclass(frozen=True)
class VariantWriter:
    writer: BundleWriter
    role: Role
    samples: NDArray[Any]  # No plan was fitted to these.
    expected: Outputs  # What the checkpoint gives for them.
    batches: Batches

    def check(self, plans: Iterable[Lowered]) -> tuple[Lowered, Outputs]:
        """The parity check. Returns the first of `plans` that passes it, with its outputs."""
        for lowered in plans:
            outputs = lowered.simulated().model().evaluate(self.samples)
            error, limit = raw_error(self.expected, outputs), RAW_ERROR_LIMITS[lowered.precision]
            if error <= limit:
                return lowered, outputs
        raise ActedgeError(
            f"The {self.role} stage failed its parity check in {lowered.precision.upper()}: "
            f"ONNX differs from the checkpoint by {error:.2g} of the output's size, and "
            f"{limit:g} is allowed. No bundle was written. Try --no-rewrite."
        )

    def store(
        self, lowered: Lowered, outputs: Outputs, dialects: Sequence[Dialect], kept: StoredSamples
    ) -> list[Variant]:
        tolerances = self._tolerances(lowered, outputs, kept)
        variants = []
        for dialect in dialects:
            network, history = lowered.realised(dialect)
            history_precision: Precision = "fp32" if lowered.plan is None else "fp16"
            shapes = self._shapes(lowered.graphs, dialect)
            variants.append(
                Variant(
                    dialect=dialect,
                    rewritten_for=lowered.graphs.rewritten_for,
                    network=self._graph(self.role, network, dialect, lowered.precision, shapes),
                    history=history
                    and self._graph("history", history, dialect, history_precision, {}),
                    tolerances=tolerances,
                )
            )
        return variants

    def _tolerances(
        self, lowered: Lowered, outputs: Outputs, kept: StoredSamples
    ) -> dict[str, float]:
        biased = lowered.precision == "int8" and bool(kept.simulated)
        simulated = kept.simulated if biased else lowered.simulated().model().evaluate(kept.inputs)
        tolerances = {}
        for name, expected in kept.expected.items():
            error = output_error(name, expected, simulated[name])
            # Decoding magnifies rounding by an amount that depends on the sample.
            if biased and name in raw_outputs(outputs):
                held_out = output_error(name, self.expected[name], outputs[name])
                error = max(held_out, error * _LEAST_ROUNDING)
            if not np.isfinite(error):
                raise ActedgeError(
                    f"The {self.role} stage gives NaN or infinity in {lowered.precision.upper()} "
                    "on the generated scenes of its self-check. Calibrate on more varied footage, "
                    "or choose a higher precision for that stage."
                )
            tolerances[name] = max(_TOLERANCE_FLOORS[lowered.precision], _DEVICE_MARGIN * error)
        return tolerances

    def _shapes(self, graphs: StageGraphs, dialect: Dialect) -> dict[str, list[list[int]]]:
        batches = self.batches[dialect != "onnxruntime"]
        return {
            name: [[rows, *spec.shape[1:]] for rows in (1, *batches)]
            for name, spec in graphs.input_specs.items()
            if spec.shape[0] < 0
        }

    def _graph(
        self,
        stem: str,
        realised: Realised,
        dialect: Dialect,
        precision: Precision,
        shapes: dict[str, list[list[int]]],
    ) -> StoredGraph:
        _check_rules(realised.model, dialect, f"{self.role} stage")
        # Where builder flags set FP16, the file itself is the FP32 one.
        written_in = "fp32" if precision == "fp16" and dialect != "tensorrt" else precision
        file = self.writer.add(f"{stem}.{written_in}", ".onnx", realised.model.SerializeToString())
        pinned = list(realised.fp32_layers) if dialect == "tensorrt8" else []
        return StoredGraph(file=file, precision=precision, shapes=shapes, fp32_layers=pinned)


def store_imaging(writer: BundleWriter, manifest: Manifest) -> dict[str, StoredGraph]:
    graphs = {}
    if manifest.detector:
        graphs[RESIZE] = resize_graph(manifest.detector)
    if manifest.pose:
        graphs[CROP] = crop_graph(manifest.pose, POSE_BATCHES[1])
    for name, (model, _) in graphs.items():
        _check_rules(model, "tensorrt8", f"{name} step")
    return {
        name: StoredGraph(
            file=writer.add(name, ".onnx", model.SerializeToString()),
            precision="fp32",
            shapes=shapes,
        )
        for name, (model, shapes) in graphs.items()
    }


def _check_rules(model: onnx.ModelProto, dialect: Dialect, owner: str) -> None:
    onnx.checker.check_model(model)
    if problems := lint(model, dialect):
        raise ActedgeError(
            f"The {owner}'s graph breaks a rule of TensorRT: {problems[0]}. No bundle was written."
        )
