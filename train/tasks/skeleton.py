"""Training each stream of 2s-AGCN."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...common.errors import ActedgeError
from ...common.toml_files import suggestion
from ...export.recipe.schema import Recipe, SkeletonRecipe, Training
from ...export.recipe.weights import fetch_weights, read_labels
from ...models.agcn import Agcn, AgcnConfig
from ...models.loading import load_checkpoint
from ...runtime.people.skeleton.classifier import worth_classifying
from ...runtime.people.skeleton.features import InputStream
from ...runtime.people.skeleton.layouts import JOINT_COUNTS
from ..context import TrainJob
from ..data.classes import class_scores, count_examples, recalls, shared_classes
from ..data.dataset import Dataset, SkeletonClip
from ..task import Batch, Schedule, Scores
from .augmentation import may_mirror
from .skeleton_forward import skeleton_logits
from .skeleton_windows import SkeletonExamples, Windowing

logger = logging.getLogger(__name__)

_BATCH = 32
# Below this share of a class's windows, the runtime's test for motion would hide the class.
_LEAST_MOVING = 0.9


@dataclass(frozen=True)
class SkeletonTask:
    network: Agcn
    examples: SkeletonExamples
    windowing: Windowing
    stream: InputStream
    held_out: Sequence[SkeletonClip] = ()
    labels: Sequence[str] = ()

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        logits = skeleton_logits(self.network, batch["skeletons"])
        return {"action": action_loss(logits.float(), batch["label"])}

    def validate(self) -> Scores:
        """`accuracy` is over windows, and gives each class the same weight."""
        if not self.held_out:
            return {}
        windows = [(clip, tile) for clip in self.held_out for tile in self.windowing.tiles(clip)]
        device, found = self.network.classifier.weight.device, []
        for start in range(0, len(windows), _BATCH):
            features = [
                self.windowing.features(window, clip.frame_hw, self.stream)
                for clip, window in windows[start : start + _BATCH]
            ]
            logits = skeleton_logits(self.network, torch.from_numpy(np.stack(features)).to(device))
            found += logits.argmax(dim=1).tolist()
        truth = np.array([clip.label for clip, _ in windows])
        by_class = recalls(np.array(found), truth, self.labels)
        return class_scores({"accuracy": fmean(by_class.values())}, by_class, self.labels)


def action_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels, label_smoothing=0.02)


def check_skeleton(recipe: Recipe, parts: Sequence[Dataset]) -> None:
    assert recipe.skeleton
    _check_choice(len(parts[0].used_labels()))
    for stream in () if recipe.train.from_scratch else recipe.skeleton.weights:
        _checkpoint(recipe.skeleton, stream, parts[0].labels)


def _check_choice(classes: int) -> None:
    if classes < 2:
        raise ActedgeError(
            f"The skeleton stage chooses between classes, and the data has skeletons of "
            f"{classes}. Add clips of other actions, such as a class called `other`."
        )


def skeleton_jobs(
    recipe: Recipe, training: Dataset, validation: Dataset, cache: Path | None = None
) -> list[TrainJob]:
    """One for each of the recipe's streams. Its classes are the labels that have clips."""
    stage, settings = recipe.skeleton, recipe.train.skeleton
    assert stage
    present = sorted({clip.label for clip in training.clips})
    labels = [training.labels[label] for label in present]
    _check_choice(len(labels))
    if lacking := [label for label in training.labels if label not in labels]:
        logger.warning("skeleton: no clips, and so no class, for %s.", ", ".join(lacking))
    clips, held_out = (
        [replace(c, label=present.index(c.label)) for c in part.clips if c.label in present]
        for part in (training, validation)
    )
    pair_labels = _pair_labels(stage, clips, labels)
    networks = {
        stream: _fresh(recipe, clips, len(labels), 2 if pair_labels else 1)
        if recipe.train.from_scratch
        else _with_classes(stage, stream, labels, training.labels)
        for stream in stage.weights
    }
    config = next(iter(networks.values())).config
    _check_fit(config, [*clips, *held_out], pair_labels)

    centred = recipe.train.from_scratch and config.layout != "ntu25"
    convention = stage.convention or ("centred" if centred else config.flavour)
    pairs = frozenset(map(labels.index, pair_labels))
    windowing = Windowing(stage, recipe.rate_hz, convention, config.layout, config.slots, pairs)
    timing = _timing(clips, windowing)
    windowing = replace(windowing, settings=msgspec.structs.replace(stage, **timing))
    changes = {
        "labels": labels,
        "convention": convention,
        "pair_labels": pair_labels,
        "label_map": {label: to for label, to in stage.label_map.items() if label in labels},
        # A list that names other labels was written for the checkpoint's classes.
        "allow": stage.allow if stage.allow and set(stage.allow) <= set(labels) else None,
        **timing,
        **_motion_gate(clips, windowing, labels),
    }
    mirror, jobs = may_mirror(labels, settings.mirror), []
    counts = count_examples(labels, *([clip.label for clip in part] for part in (clips, held_out)))
    for stream, network in networks.items():
        examples = SkeletonExamples(clips, windowing, stream, mirror)
        task = SkeletonTask(network, examples, windowing, stream, held_out, labels)
        schedule = _schedule(network, len(examples), recipe.train)
        jobs.append(TrainJob(stream, task, schedule, changes, counts))
    return jobs


def _pair_labels(
    stage: SkeletonRecipe, clips: Sequence[SkeletonClip], labels: Sequence[str]
) -> list[str]:
    """The runtime reports these only for two people, so they must be learned from two."""
    of_two = {labels[clip.label] for clip in clips if len(clip.keypoints) > 1}
    if alone := [label for label in stage.pair_labels if label in labels and label not in of_two]:
        logger.warning(
            "skeleton: no clip of %s has two people, so it leaves pair_labels.", " or ".join(alone)
        )
    return [label for label in stage.pair_labels if label in of_two]


def _schedule(network: Agcn, examples: int, settings: Training) -> Schedule:
    batch = settings.skeleton.batch or _BATCH
    steps = max(math.ceil(15 * examples / batch), 400 if settings.from_scratch else 200)
    if settings.from_scratch:
        return Schedule(steps, batch, 2e-2)
    head = next(name for name, module in network.named_modules() if module is network.classifier)
    return Schedule(steps, batch, 3e-3, rate_factors={head: 10})


def _fresh(recipe: Recipe, clips: Sequence[SkeletonClip], classes: int, slots: int) -> Agcn:
    layouts = {count: layout for layout, count in JOINT_COUNTS.items()}
    layout = layouts.get(clips[0].keypoints.shape[2], "coco17")
    return Agcn(AgcnConfig("mmaction2", layout, classes, slots, recipe.train.skeleton.widths))


def _checkpoint(
    stage: SkeletonRecipe, stream: InputStream, named: Sequence[str]
) -> tuple[Agcn, list[str]]:
    old = load_checkpoint(fetch_weights(stage.weights[stream], stage.licence), "skeleton", Agcn)
    old_labels = read_labels(stage.labels, old.config.classes, "skeleton")
    for label in (*stage.pair_labels, *stage.label_map, *(stage.allow or ())):
        if label not in old_labels and label not in named:
            raise ActedgeError(
                f"[skeleton] names `{label}`, a label of neither the checkpoint nor the data."
                + suggestion(label, named)
            )
    return old, old_labels


def _with_classes(
    stage: SkeletonRecipe, stream: InputStream, labels: list[str], named: Sequence[str]
) -> Agcn:
    old, old_labels = _checkpoint(stage, stream, named)
    old_rows, rows = shared_classes(stream, old_labels, labels)
    network = Agcn(replace(old.config, classes=len(labels)))
    tensors = old.state_dict(keep_vars=True)
    for key, tensor in tensors.items():
        if tensor is old.classifier.weight or tensor is old.classifier.bias:
            tensors[key] = tensor.new_zeros(len(labels), *tensor.shape[1:])
            tensors[key][rows] = tensor[old_rows].detach()
    network.load_state_dict(tensors)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.requires_grad_(False)
    return network


def _check_fit(config: AgcnConfig, clips: Sequence[SkeletonClip], pair_labels: list[str]) -> None:
    if pair_labels and config.slots < 2:
        raise ActedgeError(
            "The skeleton checkpoint takes one person, so skeleton.pair_labels must be empty. "
            "Or pass --from-scratch."
        )
    for clip in clips:
        joints = clip.keypoints.shape[2]
        if joints != config.joints and (joints, config.layout) != (17, "openpose18"):
            raise ActedgeError(
                f"{clip.origin} has {joints} joints, and the skeleton network takes "
                f"{config.joints}. --from-scratch takes 17, 18 or 25, the same in every clip."
            )


def _timing(clips: Sequence[SkeletonClip], windowing: Windowing) -> dict[str, Any]:
    """A window longer than the clips would show the network, at run time, what it never saw."""
    lengths = [windowing.ticks(clip) for clip in clips if clip.rate_hz]
    longest = windowing.settings.window_ticks(windowing.rate_hz)[1]
    if windowing.settings.window_s or not lengths or np.median(lengths) >= longest:
        return {}
    window_s = round(float(np.median(lengths)) / windowing.rate_hz, 3)
    logger.info("skeleton: window_s is now %s, the length of the median clip.", window_s)
    return {"window_s": window_s}


def _motion_gate(
    clips: Sequence[SkeletonClip], windowing: Windowing, labels: Sequence[str]
) -> dict[str, Any]:
    least = windowing.settings.min_motion
    if not least:
        return {}
    # For each class, the windows that the runtime would ask about with the gate and without.
    asked = np.zeros((len(labels), 2))
    for clip in clips:
        for window in windowing.tiles(clip):
            length, has_scores = np.array([window.shape[1]]), windowing.layout != "ntu25"
            asked[clip.label] += [
                worth_classifying(window[:1], length, gate, has_scores)[0] for gate in (least, 0)
            ]
    still = np.flatnonzero(asked[:, 0] < _LEAST_MOVING * asked[:, 1])
    if not len(still):
        return {}
    logger.info("skeleton: min_motion is now 0, since `%s` can be still.", labels[still[0]])
    return {"min_motion": 0.0}
