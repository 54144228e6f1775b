"""A temporal action detector: TSM, two branches and their fusion (Lee et al., 2023), ActionFormer.

Without branches it is the motion teacher, or a student that learns from RGB alone or by
conventional distillation.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from .actionformer import ActionFormer, ActionFormerConfig, MaskedConv, Predictions
from .checkpoint import Tensors, holds
from .resnet2d import ResNet2d, ResNet2dConfig
from .tsm import SNIPPET_FRAMES, snippet_features

Fusion = Literal["attention", "concat", "sum"]
Modality = Literal["rgb", "gradient", "flow"]

CHANNELS: dict[Modality, int] = {"rgb": 3, "gradient": 3, "flow": 2}


@dataclass(frozen=True)
class SegmentDetectorConfig:
    backbone: ResNet2dConfig
    head: ActionFormerConfig
    fusion: Fusion | None = None
    modality: Modality = "rgb"

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "SegmentDetectorConfig":
        backbone = ResNet2dConfig.from_tensors(tensors, "base_model.", SNIPPET_FRAMES)
        head = ActionFormerConfig.from_tensors(tensors, "joint_head.")
        fusion: Fusion | None = None
        if holds(tensors, "branches.gates"):
            fusion = "attention"
        elif holds(tensors, "branches"):
            fusion = "sum" if head.inputs == fused_width(backbone, "sum") else "concat"
        modality: Modality = next((name for name in CHANNELS if f"reads_{name}" in tensors), "rgb")
        return cls(backbone, head, fusion, modality)


def fused_width(backbone: ResNet2dConfig, fusion: Fusion | None) -> int:
    return backbone.stage_channels[-1] * (2 if fusion in ("attention", "concat") else 1)


class Projection(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (MaskedConv(width, width, bias=True) for _ in range(2))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x, mask).relu(), mask)
        return y


class LocalAttention(nn.Module):
    """Gates each step of the target by how the reference there suits the target as a whole.

    Steps are never mixed, which keeps the ends of actions sharp.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = (nn.Conv1d(width, width, 1, bias=False) for _ in range(2))

    def forward(self, target: Tensor, reference: Tensor, mask: Tensor) -> Tensor:
        whole = (target * (mask / mask.sum(2, keepdim=True))).sum(2, keepdim=True)
        return target * torch.sigmoid(self.query(whole) * self.key(reference))


class Branches(nn.Module):
    def __init__(self, width: int, fusion: Fusion) -> None:
        super().__init__()
        self.fusion = fusion
        self.appearance, self.motion = Projection(width), Projection(width)
        if fusion == "attention":
            self.gates = nn.ModuleList(LocalAttention(width) for _ in range(2))

    def fuse(self, appearance: Tensor, motion: Tensor, mask: Tensor) -> Tensor:
        if self.fusion == "sum":
            return appearance + motion
        if self.fusion == "concat":
            return torch.cat([appearance, motion], 1)
        first, second = self.gates
        return torch.cat([first(appearance, motion, mask), second(motion, appearance, mask)], 1)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.fuse(self.appearance(features, mask), self.motion(features, mask), mask)


class SegmentDetector(nn.Module):
    """Masks are [B, 1, steps]: 1 for a snippet of the video, and 0 for padding after its end."""

    def __init__(self, config: SegmentDetectorConfig) -> None:
        super().__init__()
        if config.head.inputs != (width := fused_width(config.backbone, config.fusion)):
            raise ValueError(f"the head reads {config.head.inputs} channels, but is given {width}")
        self.config = config
        # No other tensor tells a teacher's checkpoint from a student's.
        self.register_buffer(f"reads_{config.modality}", torch.ones(()))
        self.base_model = ResNet2d(config.backbone)
        self.branches = (
            Branches(config.backbone.stage_channels[-1], config.fusion) if config.fusion else None
        )
        self.joint_head = ActionFormer(config.head)

    def encode(self, frames: Tensor, mask: Tensor) -> Tensor:
        """From the unpadded snippets' frames [N, C, H, W], in order, to [B, channels, steps]."""
        features = snippet_features(self.base_model, frames)
        padded = features.new_zeros(len(mask), mask.shape[2], features.shape[1])
        return padded.index_put((mask[:, 0] > 0,), features).transpose(1, 2)

    def forward(self, features: Tensor, mask: Tensor) -> Predictions:
        fused = self.branches(features, mask) if self.branches else features
        predictions: Predictions = self.joint_head(fused, mask)
        return predictions
