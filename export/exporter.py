"""Recipe in, bundle out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..common.errors import ActedgeError
from ..common.progress import Progress, no_progress
from ..engines import Dialect, Precision, open_backend
from ..evaluate.parity.stages import raw_error, stage_agreement
from ..runtime.bundle.folder import Bundle
from ..runtime.bundle.loading import build_model, time_network_ms
from ..runtime.bundle.manifest import Manifest, Role, StoredModel, stage_of
from ..runtime.streams.reader import AnySource
from ..runtime.streams.sources import open_footage
from .bundle.parity import StoredSamples, VariantWriter, store_imaging
from .bundle.report import ExportSummary, StageSummary, report_beside, write_report
from .bundle.writer import REPORT_NAME, BundleWriter, writing_bundle
from .exportable import Exportable
from .footage.gathering import CalibrationSet, gather_footage, gather_generated, generated_split
from .precision.graphs import StageGraphs
from .precision.lowering import Lowered
from .precision.planning import Planner
from .recipe.loading import load_recipe
from .recipe.schema import PrecisionChoice, Recipe
from .stages.table import load_stages

_TENSORRT: tuple[Dialect, ...] = ("tensorrt8", "tensorrt")
_PARITY_SAMPLES = 32


def export_bundle(
    recipe: Recipe | str | Path,
    output: str | PathLike[str],
    *,
    precision: PrecisionChoice | None = None,
    calibration: Sequence[str | PathLike[str] | AnySource] = (),
    rewrite: bool = True,
    progress: Progress = no_progress,
) -> ExportSummary:
    """Export a recipe to the folder `output`, which is replaced only if every check passes.

    `precision` overrides the recipe's. `calibration` is footage like that which the bundle will
    see; INT8 needs it. The bundle holds none of it, and a report that shows it is written beside
    the bundle. Without `rewrite`, the graphs are the plain export of the checkpoints.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    with writing_bundle(Path(output)) as writer:
        stages = load_stages(recipe)
        manifest = stages.manifest
        sources = open_footage(manifest, *calibration)
        choices = {
            role: _choice(recipe, role, precision, bool(sources)) for role in stages.networks
        }

        for_cpu, for_gpu = {}, {}
        for done, (role, network) in enumerate(stages.networks.items()):
            progress("tracing", done, len(stages.networks))
            for_cpu[role] = network.graphs("cpu" if rewrite else None)
            for_gpu[role] = network.graphs("gpu") if rewrite else for_cpu[role]
        calibration_set = (
            gather_footage(manifest, for_cpu, sources, progress)
            if sources
            else gather_generated(manifest, for_cpu)
        )

        planner = Planner(manifest, for_gpu, calibration_set, recipe.ranges, progress)
        plans = [
            planner.plan(
                {r: _fastest(c, r in calibration_set.generated) for r, c in choices.items()}
            )
        ]
        # FP16 goes with INT8: to race it on the device for `auto`, and otherwise to fall back on.
        quantised = [role for role in choices if plans[0].stages[role].int8_share]
        if quantised:
            plans.append(planner.plan(dict.fromkeys(quantised, "fp16"), others=plans[0].stages))

        # Bundles get copied and shared, so their samples are never from the footage.
        generated = (
            generated_split(manifest, for_cpu, 0)
            if sources
            else {role: splits.check for role, splits in calibration_set.samples.items()}
        )
        models, drafts = {}, {}
        for done, (role, network) in enumerate(stages.networks.items()):
            progress("checking parity", done, len(stages.networks))
            offered = [
                planner.safer_plans(role, plan.stages[role])
                for plan in (plans if role in quantised else plans[-1:])
            ]
            models[role], drafts[role] = _store_model(
                writer,
                role,
                network,
                for_cpu[role],
                offered,
                calibration_set,
                generated[role],
                manifest,
            )
            if choices[role] == "int8":
                models[role] = _held_to_int8(models[role])
        manifest = msgspec.structs.replace(
            manifest,
            models=models,
            imaging=store_imaging(writer, manifest),
            exported_with={name: version(name) for name in ("actedge", "torch", "onnx", "onnxsim")},
        )
        writer.add_manifest(manifest)
        progress("loading the bundle", 0, 1)
        device, times_ms = _load_and_time(Bundle(writer.folder))
        summary = ExportSummary(
            Path(output),
            manifest,
            [source.name for source in sources],
            device,
            [replace(drafts[role], cpu_ms=times_ms[role]) for role in models],
            plans[0],
            report_beside(Path(output), bool(sources)),
        )
        write_report(summary, writer.folder / REPORT_NAME, shows_footage=False)
    if summary.footage_report:
        write_report(summary, summary.footage_report, shows_footage=True)
    return summary


def _choice(
    recipe: Recipe, role: Role, override: PrecisionChoice | None, has_footage: bool
) -> PrecisionChoice:
    stage = recipe.tables[stage_of(role)]
    choice: PrecisionChoice = override or stage.precision or recipe.precision
    if choice == "int8" and not has_footage:
        raise ActedgeError(
            "INT8 is calibrated on your own footage. Add --calib VIDEO_OR_FOLDER, or choose FP16."
        )
    return choice


def _fastest(choice: PrecisionChoice, samples_are_generated: bool) -> Precision:
    if choice in ("fp32", "fp16"):
        return choice
    return "fp16" if samples_are_generated else "int8"


def _store_model(
    writer: BundleWriter,
    role: Role,
    network: Exportable,
    for_cpu: StageGraphs,
    offered: Sequence[Iterable[Lowered]],
    calibration_set: CalibrationSet,
    generated: NDArray[Any],
    manifest: Manifest,
) -> tuple[StoredModel, StageSummary]:
    samples = calibration_set.samples[role].check
    samples = samples[np.unique(np.linspace(0, len(samples) - 1, _PARITY_SAMPLES).astype(int))]
    expected = network.reference(samples)
    if not all(np.isfinite(output).all() for output in expected.values()):
        raise ActedgeError(f"The {role} stage's weights give NaN or infinity, even in FP32.")
    variants = VariantWriter(writer, role, samples, expected, network.batches)
    exact = variants.check([Lowered(for_cpu)])
    checked = [variants.check(plans) for plans in offered]
    kept = StoredSamples.choose(network, generated, checked[0][0])
    (reference,) = variants.store(*exact, ["onnxruntime"], kept)
    stored = []
    for lowered, outputs in checked:
        # A CPU has no FP16 arithmetic to gain from, so it takes the FP32 graph in its place.
        if lowered.precision == "int8":
            stored += variants.store(lowered, outputs, ["onnxruntime", *_TENSORRT], kept)
        else:
            stored += [reference, *variants.store(lowered, outputs, _TENSORRT, kept)]
    model = StoredModel(
        architecture=network.architecture,
        clip_frames=network.clip_frames,
        variants=stored,
        reference=reference,
        **kept.write(writer, role),
    )
    lowest, outputs = checked[0]
    files = filter(None, (stored[2].network, stored[2].history))
    return model, StageSummary(
        role=role,
        architecture=network.architecture,
        precision=lowest.precision,
        int8_share=lowest.int8_share,
        fp32_nodes=Counter(lowest.plan.fp32.values() if lowest.plan else ()),
        size_mib=sum((writer.folder / graph.file.name).stat().st_size for graph in files) / 2**20,
        multiply_adds=lowest.graphs.multiply_adds,
        samples_are_generated=role in calibration_set.generated,
        raw_error=raw_error(expected, outputs),
        agreement=stage_agreement(manifest, role, expected, outputs),
        cpu_ms=0.0,
        sensitivity=lowest.sensitivity,
    )


def _held_to_int8(model: StoredModel) -> StoredModel:
    """With its other precisions kept only for a device that refuses INT8."""
    int8 = [variant for variant in model.variants if variant.network.precision == "int8"]
    others = [variant for variant in model.variants if variant not in int8]
    return msgspec.structs.replace(model, variants=int8, fallbacks=others) if int8 else model


def _load_and_time(bundle: Bundle) -> tuple[str, Mapping[Role, float]]:
    """Load the files as a user will, self-check included."""
    backend = open_backend("onnxruntime")
    times_ms = {
        role: time_network_ms(bundle, role, build_model(bundle, role, backend, recheck=True).model)
        for role in bundle.manifest.models
    }
    backend.close()
    return backend.device, times_ms
