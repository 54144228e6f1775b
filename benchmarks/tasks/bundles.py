"""Bundles that hold the exporter's graphs for one backend, in one precision.

An accuracy budget means nothing with seeded weights, so no plan is repaired: FP16 and INT8 go
wherever the planner's rules allow them.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
from numpy.typing import NDArray

from actedge.calib import collect_statistics, plan_fp16, plan_int8
from actedge.engines import Dialect, Precision
from actedge.export.bundle.parity import StoredSamples, VariantWriter, store_imaging
from actedge.export.bundle.writer import writing_bundle
from actedge.export.footage.generated import generated_samples
from actedge.export.precision.graphs import StageGraphs
from actedge.export.precision.lowering import Lowered
from actedge.export.rewrites import Target
from actedge.runtime.bundle.manifest import StoredModel

from ..recipes import stages_for
from ..worker import Rounds

_CALIBRATION_SAMPLES = 8


def export(
    path: str, recipe: str, rewrite: bool, dialect: Dialect, precision: Precision, batch: int | None
) -> Rounds:
    """With a `batch`, a GPU's graphs are for that many rows, whatever the runtime would choose."""
    stages = stages_for(recipe)
    manifest = stages.manifest
    target: Target = "cpu" if dialect == "onnxruntime" else "gpu"
    count = 1 if precision == "fp32" else 1 + _CALIBRATION_SAMPLES
    with writing_bundle(Path(path)) as writer:
        models = {}
        traced = {
            r: each.graphs(target if rewrite else None) for r, each in stages.networks.items()
        }
        generated = generated_samples(manifest, traced, dict.fromkeys(traced, count), 0)
        for role, network in stages.networks.items():
            samples = generated[role]
            checked, expected = samples[:1], network.reference(samples[:1])
            graphs, kept = traced[role], StoredSamples(checked, expected)
            batches = (network.batches[0], (batch, batch)) if batch else network.batches
            variants = VariantWriter(writer, role, checked, expected, batches)
            lowered, outputs = variants.check([Lowered(graphs)])
            if precision != "fp32":
                lowered = _lower(graphs, precision, samples[1:])
                outputs = lowered.simulated().model().evaluate(checked)
            (variant,) = variants.store(lowered, outputs, [dialect], kept)
            models[role] = StoredModel(
                architecture=network.architecture,
                clip_frames=network.clip_frames,
                variants=[variant],
                reference=variant,
                **kept.write(writer, role),
            )
        imaging = store_imaging(writer, manifest)
        writer.add_manifest(msgspec.structs.replace(manifest, models=models, imaging=imaging))
    yield {}


def _lower(graphs: StageGraphs, precision: Precision, samples: NDArray[Any]) -> Lowered:
    network, history = graphs.network, graphs.history
    statistics = collect_statistics(network, graphs.network_feeds(samples))
    plan = plan_int8(network, statistics) if precision == "int8" else plan_fp16(network, statistics)
    if history is None:
        return Lowered(graphs, plan)
    statistics = collect_statistics(history, list(graphs.history_feeds(samples)))
    states = [item.name for item in history.graph.output]
    return Lowered(graphs, plan, plan_fp16(history, statistics, states))
