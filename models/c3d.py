"""C3D (Tran et al., ICCV 2015): eight 3x3x3 convolutions and three fully connected layers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from torch import Tensor, nn
from torch.nn import functional

from .checkpoint import Tensors, holds, out_channels

# pool5 takes 7 positions to 4. The PyTorch ports leave the first on its own, and Caffe the last.
Pool5: TypeAlias = Literal["padded", "caffe"]
Layout: TypeAlias = Literal["flat", "sequential", "mmaction2"]

# Each convolution's stage, and the pool that follows it as (time, height, width).
LAYERS: dict[str, tuple[int, tuple[int, int, int] | None]] = {
    "conv1": (0, (1, 2, 2)),
    "conv2": (1, (2, 2, 2)),
    "conv3a": (2, None),
    "conv3b": (2, (2, 2, 2)),
    "conv4a": (3, None),
    "conv4b": (3, (2, 2, 2)),
    "conv5a": (4, None),
    "conv5b": (4, (2, 2, 2)),
}
FRAMES = 16
C3D_PREFIXES = ("conv3a.", "backbone.conv3a.", "features.18.weight")

_SEQUENTIAL = {
    **{f"features.{i}": name for i, name in zip((0, 3, 6, 8, 11, 13, 16, 18), LAYERS, strict=True)},
    **{"classifier.0": "fc6", "classifier.3": "fc7", "classifier.6": "fc8"},
}
_MMACTION2 = {"conv1a": "conv1", "conv2a": "conv2", "cls_head.fc_cls": "fc8"}


def flat_keys(tensors: Tensors) -> dict[str, Tensor]:
    """The tensors of any published layout, under this module's names."""
    renamed = {}
    for key, tensor in tensors.items():
        layer, _, kind = key.rpartition(".")
        layer = re.sub(r"^backbone\.|\.conv$", "", layer)
        name = f"{(_SEQUENTIAL | _MMACTION2).get(layer, layer)}.{kind}"
        if name in renamed:
            raise ValueError(f"two of them are {name}")
        renamed[name if layer else key] = tensor
    return renamed


def cells_of(size_hw: tuple[int, int]) -> int:
    """How many positions pool5 has, for frames whose sides are multiples of 16."""
    return ((size_hw[0] + 16) // 32) * ((size_hw[1] + 16) // 32)


@dataclass(frozen=True)
class C3dConfig:
    # 0 for a backbone, which has no classifier.
    classes: int = 487
    widths: tuple[int, ...] = (64, 128, 256, 512, 512)
    hidden: int = 4096
    cells: int = 16
    # A linear SVM on the descriptor stands in fc8's place.
    has_svm: bool = False
    # The inputs of the classifier that says whether two videos show the same action, or 0.
    measures: int = 0
    # Who wrote the checkpoint, which says how its frames were prepared.
    layout: Layout = field(default="flat", compare=False)

    @classmethod
    def from_tensors(cls, published: Tensors) -> "C3dConfig":
        tensors, layout = flat_keys(published), _layout(published)
        widths = tuple(out_channels(tensors, name) for name, (_, pool) in LAYERS.items() if pool)
        hidden, pooled = tensors["fc6.weight"].shape
        head = next((name for name in ("svm", "fc8") if holds(tensors, name)), None)
        classes = out_channels(tensors, head) if head else 0
        measures = tensors["same.weight"].shape[1] if holds(tensors, "same") else 0
        return cls(classes, widths, hidden, pooled // widths[-1], head == "svm", measures, layout)


def _layout(tensors: Tensors) -> Layout:
    if any(".conv." in key for key in tensors):
        return "mmaction2"
    return "sequential" if holds(tensors, "features") else "flat"


class C3d(nn.Module):
    """Takes clips [N, 3, 16, H, W]. No tensor says which `pool5` a checkpoint needs."""

    def __init__(self, config: C3dConfig, pool5: Pool5 = "padded") -> None:
        super().__init__()
        self.config, self.pool5 = config, pool5
        inputs, hidden, classes = 3, config.hidden, config.classes
        for name, (stage, _) in LAYERS.items():
            self.add_module(name, nn.Conv3d(inputs, inputs := config.widths[stage], 3, padding=1))
        self.fc6 = nn.Linear(inputs * config.cells, hidden)
        self.fc7 = nn.Linear(hidden, hidden)
        self.fc8 = nn.Linear(hidden, classes) if classes and not config.has_svm else None
        self.svm = nn.Linear(hidden, classes) if config.has_svm else None
        self.same = nn.Linear(config.measures, 1) if config.measures else None
        self.dropout = nn.Dropout(0.5)

    def layers(self) -> Iterator[tuple[str, nn.Conv3d, tuple[int, int, int] | None]]:
        return ((name, getattr(self, name), pool) for name, (_, pool) in LAYERS.items())

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """pool5, fc6 and fc7 after their ReLUs and, unless this is a backbone, the logits."""
        for _, conv, pool in self.layers():
            x = conv(x).relu()
            if pool:
                x = functional.max_pool3d(self.evened(x), pool)
        return self.from_pool5(x.flatten(1))

    def evened(self, x: Tensor) -> Tensor:
        """Maps with zeros that make their sides even. Rectified, no maximum is changed by them."""
        rows, columns = (int(side) % 2 for side in x.shape[-2:])
        if not (rows or columns):
            return x
        padding = (columns, 0, rows, 0) if self.pool5 == "padded" else (0, columns, 0, rows)
        return functional.pad(x, padding)

    def from_pool5(self, pool5: Tensor) -> tuple[Tensor, ...]:
        fc6 = self.fc6(pool5).relu()
        fc7 = self.fc7(self.dropout(fc6)).relu()
        if self.svm:
            length = (fc6.square().sum(1, keepdim=True) + 1e-12).sqrt()
            return pool5, fc6, fc7, self.svm(fc6 / length)
        return (pool5, fc6, fc7, self.fc8(self.dropout(fc7))) if self.fc8 else (pool5, fc6, fc7)
