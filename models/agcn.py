"""2s-AGCN (Shi et al., CVPR 2019), as its authors and as MMAction2 published it.

The two differ in how a block forms its joint-mixing matrix, and in their key names. The skeleton
graphs are those of lshiwjx/2s-AGCN and open-mmlab/mmaction2.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from typing import Literal, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..common.errors import CheckpointError
from .checkpoint import Tensors, holds
from .layers import Projection2d

Flavour = Literal["paper", "mmaction2"]
Layout = Literal["coco17", "openpose18", "ntu25"]

SUBSETS = 3
CHANNELS = 3
TEMPORAL_KERNEL = 9

# Each joint's parent; the root is its own.
_PARENTS: dict[Layout, tuple[int, ...]] = {
    "coco17": (0, 0, 0, 1, 2, 0, 0, 5, 6, 7, 8, 5, 6, 11, 12, 13, 14),
    "openpose18": (1, 1, 1, 2, 3, 1, 5, 6, 2, 8, 9, 5, 11, 12, 0, 0, 14, 15),
    "ntu25": (
        *(1, 20, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 20),
        *(22, 7, 24, 11),
    ),
}
# MMAction2 hangs each NTU hand tip from the hand, where the paper hangs it from the thumb.
_MMACTION2_NTU_HAND_TIPS = {21: 7, 23: 11}

JOINTS: dict[Layout, int] = {layout: len(parents) for layout, parents in _PARENTS.items()}


def adjacency(layout: Layout, flavour: Flavour) -> NDArray[np.float32]:
    """The self, inward and outward subsets, `[3, V, V]`, each non-empty column summing to 1."""
    parents = dict(enumerate(_PARENTS[layout]))
    if (layout, flavour) == ("ntu25", "mmaction2"):
        parents |= _MMACTION2_NTU_HAND_TIPS
    identity = np.eye(len(parents))
    inward = np.zeros_like(identity)
    for child, parent in parents.items():
        inward[parent, child] = child != parent
    subsets = np.stack([identity, inward, inward.T])
    return np.asarray(subsets / np.maximum(subsets.sum(axis=1, keepdims=True), 1), np.float32)


class _Keys(NamedTuple):
    """Where a flavour keeps its parts in the state dict."""

    input_norm: str
    block: str
    first_block: int
    graph: str
    learned_graph: str
    temporal: str
    classifier: str

    def block_at(self, index: int) -> str:
        return self.block.format(index + self.first_block)


_KEYS: dict[Flavour, _Keys] = {
    "paper": _Keys("data_bn", "l{}", 1, "gcn1", "PA", "tcn1", "fc"),
    "mmaction2": _Keys("backbone.data_bn", "backbone.gcn.{}", 0, "gcn", "A", "tcn", "cls_head.fc"),
}


@dataclass(frozen=True)
class AgcnConfig:
    """The defaults are MMAction2's network for COCO joints and the NTU-60 classes."""

    flavour: Flavour = "mmaction2"
    layout: Layout = "coco17"
    classes: int = 60
    slots: int = 2
    """People per sample. Each slot has its own input statistics."""
    widths: tuple[int, ...] = (64, 64, 64, 64, 128, 128, 128, 256, 256, 256)
    """Output channels of each block. Time is halved wherever the width changes."""

    @property
    def joints(self) -> int:
        return JOINTS[self.layout]

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> AgcnConfig:
        """Read the configuration from a state dict. A missing tensor raises `KeyError`."""
        flavour: Flavour = "mmaction2" if holds(tensors, "backbone") else "paper"
        keys = _KEYS[flavour]
        joints = tensors[f"{keys.block_at(0)}.{keys.graph}.{keys.learned_graph}"].shape[-1]
        layouts = {size: layout for layout, size in JOINTS.items()}
        if joints not in layouts:
            raise CheckpointError(
                f"its skeleton has {joints} joints; the known layouts are {', '.join(JOINTS)}"
            )
        blocks = takewhile(partial(holds, tensors), map(keys.block_at, count()))
        return cls(
            flavour=flavour,
            layout=layouts[joints],
            classes=tensors[f"{keys.classifier}.weight"].shape[0],
            slots=tensors[f"{keys.input_norm}.weight"].shape[0] // (joints * CHANNELS),
            widths=tuple(tensors[f"{b}.{keys.temporal}.conv.weight"].shape[0] for b in blocks),
        )


def _conv(
    inputs: int, outputs: int, taps: int = 1, stride: int = 1, std: float | None = None
) -> nn.Conv2d:
    """A convolution along time, by default with Kaiming's fan-out initialisation."""
    conv = (
        Projection2d(inputs, outputs, (stride, 1), bias=True)
        if taps == 1 and stride > 1
        else nn.Conv2d(inputs, outputs, (taps, 1), (stride, 1), (taps // 2, 0))
    )
    nn.init.normal_(conv.weight, std=std or math.sqrt(2 / (outputs * taps)))
    nn.init.zeros_(cast(Tensor, conv.bias))
    return conv


class TemporalUnit(nn.Module):
    def __init__(self, inputs: int, outputs: int, taps: int, stride: int) -> None:
        super().__init__()
        self.conv = _conv(inputs, outputs, taps, stride)
        self.bn = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.bn(self.conv(x)))


class GraphUnit(nn.Module):
    """Mixes joints by three matrices, each a learned graph plus this sample's joint similarity."""

    fixed_graph: Tensor

    def __init__(self, inputs: int, outputs: int, config: AgcnConfig) -> None:
        super().__init__()
        self.flavour = config.flavour
        self.embedding = outputs // 4
        graph = torch.from_numpy(adjacency(config.layout, config.flavour))
        if self.flavour == "paper":
            self.register_buffer("fixed_graph", graph, persistent=False)
            self.PA = nn.Parameter(torch.full_like(graph, 1e-6))
        else:
            self.A = nn.Parameter(graph)
            self.alpha = nn.Parameter(torch.zeros(1))
        std = math.sqrt(2 / (SUBSETS * inputs * outputs))
        self.conv_a = nn.ModuleList(_conv(inputs, self.embedding) for _ in range(SUBSETS))
        self.conv_b = nn.ModuleList(_conv(inputs, self.embedding) for _ in range(SUBSETS))
        self.conv_d = nn.ModuleList(_conv(inputs, outputs, std=std) for _ in range(SUBSETS))
        self.down = (
            nn.Sequential(_conv(inputs, outputs), nn.BatchNorm2d(outputs))
            if inputs != outputs
            else None
        )
        self.bn = nn.BatchNorm2d(outputs)
        nn.init.constant_(self.bn.weight, 1e-6)

    def static_graph(self) -> Tensor:
        """The part of the mixing matrices that does not depend on the input, `[3, V, V]`."""
        return self.fixed_graph + self.PA if self.flavour == "paper" else self.A

    def forward(self, x: Tensor) -> Tensor:
        _, channels, frames, joints = x.shape
        terms = self.embedding * frames
        branches = []
        for subset, graph in enumerate(self.static_graph()):
            a = self.conv_a[subset](x).permute(0, 3, 1, 2).reshape(-1, joints, terms)
            b = self.conv_b[subset](x).reshape(-1, terms, joints)
            # Dividing first keeps the sum of thousands of products inside FP16's range.
            similarity = (a / terms) @ b
            if self.flavour == "paper":
                mixing = graph + similarity.softmax(dim=-2)
            else:
                mixing = graph + self.alpha * similarity.tanh()
            mixed = x.reshape(-1, channels * frames, joints) @ mixing
            branches.append(self.conv_d[subset](mixed.reshape(-1, channels, frames, joints)))
        shortcut = x if self.down is None else self.down(x)
        return torch.relu(self.bn(sum(branches[1:], branches[0])) + shortcut)


class AgcnBlock(nn.Module):
    """A graph unit, then a temporal convolution. All but the first block have a shortcut."""

    def __init__(self, inputs: int, outputs: int, config: AgcnConfig, first: bool) -> None:
        super().__init__()
        self._keys = _KEYS[config.flavour]
        self.has_shortcut = not first
        self.stride = 1 if first or inputs == outputs else 2
        self.add_module(self._keys.graph, GraphUnit(inputs, outputs, config))
        self.add_module(
            self._keys.temporal, TemporalUnit(outputs, outputs, TEMPORAL_KERNEL, self.stride)
        )
        self.residual = TemporalUnit(inputs, outputs, 1, self.stride) if self.stride > 1 else None

    @property
    def graph(self) -> GraphUnit:
        return cast(GraphUnit, self.get_submodule(self._keys.graph))

    @property
    def temporal(self) -> TemporalUnit:
        return cast(TemporalUnit, self.get_submodule(self._keys.temporal))

    def forward(self, x: Tensor) -> Tensor:
        y = self.temporal(self.graph(x))
        if self.has_shortcut:
            y = y + (x if self.residual is None else self.residual(x))
        return torch.relu(y)


class Agcn(nn.Module):
    """One stream: skeletons `[N, slots, frames, joints, 3]` to logits `[N, classes]`."""

    def __init__(self, config: AgcnConfig) -> None:
        super().__init__()
        self.config = config
        self._keys = _KEYS[config.flavour]
        if config.flavour == "mmaction2":
            self.backbone, self.cls_head = nn.Module(), nn.Module()
            self.backbone.gcn = nn.Module()
            # Published checkpoints hold this copy of the graph, though nothing reads it.
            graph = torch.from_numpy(adjacency(config.layout, config.flavour))
            self.backbone.register_buffer("A", graph)
        self.set_submodule(
            self._keys.input_norm, nn.BatchNorm1d(config.slots * config.joints * CHANNELS)
        )
        inputs = CHANNELS
        for index, width in enumerate(config.widths):
            self.set_submodule(
                self._keys.block_at(index), AgcnBlock(inputs, width, config, index == 0)
            )
            inputs = width
        self.set_submodule(self._keys.classifier, nn.Linear(inputs, config.classes))
        if config.flavour == "paper":
            nn.init.normal_(self.classifier.weight, std=math.sqrt(2 / config.classes))
        else:
            nn.init.normal_(self.classifier.weight, std=0.01)
            nn.init.zeros_(self.classifier.bias)

    @property
    def input_norm(self) -> nn.BatchNorm1d:
        return cast(nn.BatchNorm1d, self.get_submodule(self._keys.input_norm))

    @property
    def blocks(self) -> list[AgcnBlock]:
        names = map(self._keys.block_at, range(len(self.config.widths)))
        return [cast(AgcnBlock, self.get_submodule(name)) for name in names]

    @property
    def classifier(self) -> nn.Linear:
        return cast(nn.Linear, self.get_submodule(self._keys.classifier))

    def normalised(self, skeletons: Tensor) -> Tensor:
        """The blocks' input, `[N * slots, 3, frames, joints]`."""
        _, slots, frames, joints, channels = skeletons.shape
        x = skeletons.permute(0, 1, 3, 4, 2).reshape(-1, slots * joints * channels, frames)
        normalised: Tensor = self.input_norm(x).reshape(-1, joints, channels, frames)
        return normalised.permute(0, 2, 3, 1).contiguous()

    def slot_features(self, skeletons: Tensor) -> Tensor:
        """`[N, slots, width]`, averaged over time and joints."""
        x = self.normalised(skeletons)
        for block in self.blocks:
            x = block(x)
        return x.mean(dim=(2, 3)).reshape(-1, self.config.slots, self.config.widths[-1])

    def forward(self, skeletons: Tensor) -> Tensor:
        return cast(Tensor, self.classifier(self.slot_features(skeletons).mean(dim=1)))
