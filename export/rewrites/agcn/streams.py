"""All the streams of a 2s-AGCN as one network, rewritten for a target."""

import copy
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from ....models.agcn import CHANNELS, Agcn
from .. import Target
from .folding import fold_blocks
from .grouped import GroupedStreams
from .joint_major import JointMajorStreams


def rewrite_skeleton(
    streams: Sequence[Agcn], frames: int, people: int, target: Target | None
) -> nn.Module:
    """A network from `[N, S, people, frames, V, 3]` to logits `[N, S, classes]`.

    Stream `s` of the input goes through `streams[s]`. Slots beyond `people` hold all-zero
    persons. With no target the networks run as published. `streams` is left untouched.
    The "cpu" form is for FP32: its transforms would amplify FP16's or INT8's rounding.
    """
    configs = [stream.config for stream in streams]
    if len({(config.layout, config.classes) for config in configs}) != 1:
        found = ", ".join(f"{config.layout} with {config.classes} classes" for config in configs)
        raise ValueError(f"streams must share their joints and classes; got {found or 'none'}")
    slots = min(config.slots for config in configs)
    if not 1 <= people <= slots:
        raise ValueError(f"this skeleton network takes 1 to {slots} people at once, not {people}")
    streams = [copy.deepcopy(stream).eval() for stream in streams]
    with torch.no_grad():
        if target is None:
            return _SideBySide([_Padded(stream, people) for stream in streams]).eval()
        # Only streams of the same shape can be merged.
        groups = [streams] if len(set(configs)) == 1 else [[stream] for stream in streams]
        parts = [_Rewritten(group, frames, people, target) for group in groups]
        return (parts[0] if len(parts) == 1 else _SideBySide(parts)).eval()


class _SideBySide(nn.Module):
    """Runs each stream through its own one-stream network."""

    def __init__(self, streams: Sequence[nn.Module]) -> None:
        super().__init__()
        self.streams = nn.ModuleList(streams)

    def forward(self, skeletons: Tensor) -> Tensor:
        logits = [stream(skeletons[:, i : i + 1]) for i, stream in enumerate(self.streams)]
        return torch.cat(logits, dim=1)


class _Padded(nn.Module):
    """One published network, its spare slots filled with zeros."""

    def __init__(self, network: Agcn, people: int) -> None:
        super().__init__()
        self.network = network
        self.empty_slots = network.config.slots - people

    def forward(self, skeletons: Tensor) -> Tensor:
        people = skeletons[:, 0]
        if self.empty_slots:
            people = nn.functional.pad(people, (0, 0, 0, 0, 0, 0, 0, self.empty_slots))
        return cast(Tensor, self.network(people).unsqueeze(1))


class _Rewritten(nn.Module):
    """Computes only the occupied slots.

    People first meet in the mean before the classifier, so an empty slot adds a constant to the
    logits, which goes into the classifier's bias.
    """

    def __init__(self, streams: Sequence[Agcn], frames: int, people: int, target: Target) -> None:
        super().__init__()
        config = streams[0].config
        self.feature_shape = (-1, people, len(streams), config.widths[-1])
        scales, shifts = zip(*(_input_affine(stream, people) for stream in streams), strict=True)
        self.scale, self.shift = (
            nn.Parameter(torch.stack(scales)),
            nn.Parameter(torch.stack(shifts)),
        )
        backbone = JointMajorStreams if target == "cpu" else GroupedStreams
        self.backbone = backbone([fold_blocks(stream.blocks, frames) for stream in streams])
        weights = [stream.classifier.weight.T / config.slots for stream in streams]
        self.weight = nn.Parameter(torch.stack(weights))
        self.bias = nn.Parameter(torch.stack([_bias(stream, frames, people) for stream in streams]))

    def forward(self, skeletons: Tensor) -> Tensor:
        features = self.backbone(skeletons * self.scale + self.shift)
        features = features.reshape(self.feature_shape).sum(dim=1)
        return cast(Tensor, (features.transpose(0, 1) @ self.weight).transpose(0, 1) + self.bias)


def _input_affine(network: Agcn, people: int) -> tuple[Tensor, Tensor]:
    """The input batch norm as a scale and a shift, each `[people, 1, V, 3]`."""
    norm = network.input_norm
    scale = norm.weight * (cast(Tensor, norm.running_var) + norm.eps).rsqrt()
    shift = norm.bias - cast(Tensor, norm.running_mean) * scale
    shape = (-1, 1, network.config.joints, CHANNELS)
    return scale.view(shape)[:people], shift.view(shape)[:people]


def _bias(network: Agcn, frames: int, people: int) -> Tensor:
    """The logits that the empty slots give on their own."""
    config = network.config
    if people == config.slots:
        return network.classifier.bias
    nobody = network.classifier.bias.new_zeros(1, config.slots, frames, config.joints, CHANNELS)
    empty = network.slot_features(nobody)[0, people:].sum(dim=0) / config.slots
    return cast(Tensor, network.classifier(empty))
