"""A recipe and footage in, the same recipe with weights that suit INT8 out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
from torch import nn
from tqdm import tqdm

from ...common.errors import ActedgeError
from ...evaluate.parity.recording import RecordingModel, run_chain
from ...export import Recipe, load_recipe
from ...export.footage.gathering import split_footage
from ...export.recipe.defaults import fitted_to_weights
from ...export.recipe.schema import IMAGENET
from ...export.recipe.weights import fetch_weights, read_labels
from ...export.stages.ablation import detector_to_export
from ...export.stages.detector import detector_ends, load_detector
from ...export.stages.heads import Normalise
from ...export.stages.table import Stages, load_stages
from ...models.agcn import Agcn
from ...models.loading import load_checkpoint
from ...models.rtmpose import RtmPose
from ...runtime.bundle.manifest import Role
from ...runtime.bundle.model import INPUT
from ...runtime.streams.reader import AnySource
from ...runtime.streams.sources import open_footage
from ..context import Changes, TrainContext, Trained, TrainJob, checked_output, run_training
from ..data.dataset import Dataset
from ..processes import on_first, start_accelerator
from ..stages import trainable_stages
from ..task import Schedule
from ..tasks.detector.network import typical_weight
from .distillation import (
    Comparison,
    DetectorComparison,
    Distillation,
    PoseComparison,
    SkeletonComparison,
)

_STEPS, _BATCH = 600, 8
# Of the size of a typical weight.
_RATES: dict[str, float] = {"detector": 7e-3, "pose": 7e-3, "skeleton": 3e-3}
_ROLES: dict[str, tuple[Role, ...]] = {
    "detector": ("detector",),
    "pose": ("pose",),
    "skeleton": ("skeleton", "pair"),
}
_MOST_BYTES = 2**30  # For each network.
_MOST_TICKS = 12_000
_MOST_SAMPLES, _HELD_OUT = 50_000, 128

# Each network's inputs, for training and held out.
_Recorded = tuple[dict[Role, list[Any]], dict[Role, list[Any]]]


def train_for_int8(
    recipe: Recipe | str | Path,
    footage: Sequence[str | PathLike[str] | AnySource],
    output: str | PathLike[str],
    *,
    stages: Collection[str] = (),
) -> Trained:
    """Fine-tune `stages`, by default all, to keep their answers under INT8's rounding.

    `footage` is like that which the bundle will see, and needs no labels. The same call resumes a
    run that was interrupted.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    if recipe.train.from_scratch:
        raise ActedgeError("Fine-tuning for INT8 needs trained weights. Leave out --from-scratch.")
    if not (chosen := trainable_stages(recipe, stages)):
        raise ActedgeError(
            f"The recipe {recipe.name} has only ONNX files, which cannot be trained."
        )
    out, fitted = checked_output(output), fitted_to_weights(recipe)
    names, recorded = on_first(start_accelerator(), lambda: _record(fitted, footage, chosen))
    jobs = {stage: list(_jobs(stage, fitted, recorded)) for stage in chosen}

    def train(context: TrainContext) -> dict[str, Changes]:
        return {s: context.run_jobs(s, jobs[s], model_labelled=False) for s in chosen}

    # A run is resumed only on the same footage.
    return run_training(fitted, out, train, chosen, Dataset(names))


def _record(
    recipe: Recipe, footage: Sequence[str | PathLike[str] | AnySource], chosen: Sequence[str]
) -> tuple[list[str], _Recorded]:
    if recipe.detector:
        # A feature bank splits the network in two, and it is trained whole.
        whole = msgspec.structs.replace(recipe.detector, feature_bank=False)
        recipe = msgspec.structs.replace(recipe, detector=whole)
    stages = load_stages(recipe)
    sources = open_footage(stages.manifest, *footage)
    roles = [role for stage in chosen for role in _ROLES[stage]]
    return [source.name for source in sources], _record_inputs(stages, sources, roles)


def _jobs(stage: str, recipe: Recipe, recorded: _Recorded) -> Iterator[TrainJob]:
    parts = [[item for role in _ROLES[stage] for item in each.get(role, [])] for each in recorded]
    if not all(parts):
        raise ActedgeError(
            f"The footage gives the {stage} stage too little to do. Give more, with people who "
            "move in it, or name other stages with --stage."
        )

    def job(
        name: str, network: nn.Module, comparison: Comparison, inputs: list[list[Any]], **kept: Any
    ) -> TrainJob:
        rate = _RATES[stage] * typical_weight(network)
        schedule = Schedule(_STEPS, _BATCH, rate, weight_decay=0, validations=1)
        streams = len(recipe.skeleton.weights) if recipe.skeleton and stage == "skeleton" else 1
        task = Distillation(network, comparison, inputs, streams)
        return TrainJob(name, task, schedule, kept)

    if stage == "detector" and (detector := recipe.detector):
        yowo = detector_to_export(load_detector(detector), detector)
        _hold_clip_stem(yowo)
        boxes = DetectorComparison(detector_ends(detector, yowo), detector.nms_iou)
        labels = read_labels(detector.labels, yowo.config.classes, stage)
        yield job(stage, yowo, boxes, parts, labels=labels)
    elif stage == "pose" and (pose := recipe.pose):
        rtmpose = load_checkpoint(fetch_weights(pose.weights, pose.licence), stage, RtmPose)
        yield job(stage, rtmpose, PoseComparison(Normalise(pose.input or IMAGENET)), parts)
    elif skeleton := recipe.skeleton:
        for place, (stream, location) in enumerate(skeleton.weights.items()):
            agcn = load_checkpoint(fetch_weights(location, skeleton.licence), stage, Agcn)
            own = [[item[place] for item in part] for part in parts]
            labels = read_labels(skeleton.labels, agcn.config.classes, stage)
            logits = SkeletonComparison(agcn.config.slots)
            yield job(stream, agcn, logits, own, labels=labels, convention=skeleton.convention)


def _hold_clip_stem(network: nn.Module) -> None:
    """It never runs in INT8, and its gradient is the dearest in the network."""
    for kind in (nn.Conv3d, nn.BatchNorm3d):
        for stem in [module for module in network.modules() if isinstance(module, kind)][:1]:
            stem.requires_grad_(False)


def _record_inputs(
    stages: Stages, sources: Sequence[AnySource], roles: Collection[Role]
) -> _Recorded:
    """What each network is given while the FP32 chain runs. Other stretches are held out."""
    manifest = stages.manifest
    graphs = {role: network.graphs("cpu") for role, network in stages.networks.items()}
    models = {role: each.model() for role, each in graphs.items()}
    sizes, ticks = {}, _MOST_TICKS
    for role in graphs.keys() & roles:
        if role == "detector" and manifest.detector:
            # Clips share their frames, so each tick costs one.
            sizes[role] = ticks = min(ticks, _MOST_BYTES // (3 * prod(manifest.detector.size_hw)))
        else:
            spec = graphs[role].input_specs[INPUT]
            sizes[role] = _MOST_BYTES // (prod(spec.shape[1:]) * spec.dtype.itemsize)
    clip_frames = max(each.clip_frames for each in graphs.values())
    first, second, third = split_footage(sources, manifest.rate_hz, clip_frames, ticks)

    def record(stretches: list[AnySource], most: int) -> dict[Role, list[Any]]:
        recorders = {r: RecordingModel(models[r], min(size, most)) for r, size in sizes.items()}
        for stretch in tqdm(stretches, "Reading footage", unit="stretch", disable=None):
            for _ in run_chain(manifest, models | recorders, stretch):
                pass
        return {role: recorder.kept for role, recorder in recorders.items()}

    return record([*first, *second, *third[1::2]], _MOST_SAMPLES), record(third[::2], _HELD_OUT)
