"""The skeleton stage: the streams of a 2s-AGCN in one graph, for one person or for a pair."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from ...common.errors import ActedgeError
from ...common.toml_files import suggestion
from ...models.agcn import Agcn
from ...models.loading import load_checkpoint
from ...runtime.bundle.manifest import DetectorStage, PoseStage, Role, SkeletonStage
from ...runtime.bundle.model import INPUT
from ...runtime.bundle.settings import SkeletonInput, SkeletonSettings
from ..exportable import Exportable, SingleStep
from ..recipe.schema import SkeletonRecipe, settings_of
from ..recipe.weights import fetch_weights, read_labels
from ..rewrites.agcn.streams import rewrite_skeleton
from .heads import Head


def load(recipe: SkeletonRecipe) -> tuple[SkeletonStage, dict[Role, Exportable]]:
    paths = [fetch_weights(location, recipe.licence) for location in recipe.weights.values()]
    streams = [load_checkpoint(path, "skeleton", Agcn) for path in paths]
    config = streams[0].config
    for path, other in zip(paths, (stream.config for stream in streams), strict=True):
        for what in ("flavour", "layout", "classes", "slots"):
            if getattr(other, what) != getattr(config, what):
                raise ActedgeError(
                    f"The skeleton streams differ in {what}: {paths[0]} has "
                    f"{getattr(config, what)} and {path} has {getattr(other, what)}."
                )
    form = SkeletonInput(
        convention=recipe.convention or config.flavour,
        layout=config.layout,
        streams=list(recipe.weights),
    )
    if (form.convention, form.layout) == ("centred", "ntu25"):
        raise ActedgeError(
            f'skeleton.convention "centred" is 2-D, and {paths[0]} is for 3-D joints.'
        )
    labels = read_labels(recipe.labels, config.classes, "skeleton")
    stage = SkeletonStage(**settings_of(recipe, SkeletonSettings), input=form, labels=labels)

    def for_people(people: int) -> Exportable:
        network = SingleStep(
            "2s-AGCN",
            partial(rewrite_skeleton, streams, recipe.frames, people),
            nn.Identity(),
            StreamFusionHead(form.streams, add_logits=config.flavour == "paper"),
            {INPUT: torch.zeros(2, len(streams), people, recipe.frames, config.joints, 3)},
        )
        network.batches = (1, 1), (4 // people, 16 // people)
        return network

    networks: dict[Role, Exportable] = {"skeleton": for_people(1)}
    if set(stage.pair_labels) & set(labels if stage.allow is None else stage.allow):
        if config.slots < 2:
            raise ActedgeError(
                f"{paths[0]} takes one person, so skeleton.pair_labels must be empty."
            )
        networks["pair"] = for_people(2)
    return stage, networks


def check_in_chain(
    skeleton: SkeletonStage, detector: DetectorStage | None, pose: PoseStage | None
) -> None:
    if pose and skeleton.input.layout == "ntu25":
        raise ActedgeError(
            "The skeleton checkpoint takes 25 3-D Kinect joints, which a pose network cannot give. "
            "Use a 2-D checkpoint, or a recipe with only [skeleton] and keypoint files."
        )
    if pose and pose.joints != 17 and (pose.joints, skeleton.input.layout) != (18, "openpose18"):
        raise ActedgeError(
            f"The pose network gives {pose.joints} joints; the skeleton needs COCO's 17."
        )
    _check_known("label_map", list(skeleton.label_map), skeleton.labels, "skeleton")
    _check_known("allow", skeleton.allow or [], skeleton.labels, "skeleton")
    _check_known("pair_labels", skeleton.pair_labels, skeleton.labels, "skeleton")
    if detector and detector.labels:
        _check_known("label_map", list(skeleton.label_map.values()), detector.labels, "detector")


def _check_known(key: str, names: Sequence[str], known: Sequence[str], owner: str) -> None:
    for name in names:
        if name not in known:
            raise ActedgeError(
                f"skeleton.{key} names `{name}`, which is not a {owner} label."
                + suggestion(name, known)
            )


class StreamFusionHead(Head):
    """[N, streams, classes] logits to probabilities, as each code base fuses its streams."""

    names = ("raw", "scores")
    shares: Tensor

    def __init__(self, streams: Sequence[str], add_logits: bool) -> None:
        super().__init__()
        self._add_logits = add_logits
        weights = torch.tensor([1.0 if stream.endswith("motion") else 2.0 for stream in streams])
        self.register_buffer("shares", (weights / weights.sum()).unsqueeze(-1))

    def forward(self, logits: Tensor) -> tuple[Tensor, ...]:
        if self._add_logits:
            return logits, logits.sum(dim=1).softmax(dim=-1)
        return logits, (logits.softmax(dim=-1) * self.shares).sum(dim=1)
