"""The networks of event boundary detection (Rai et al., 2023).

They keep the tensor names of PC (Shou et al., 2021) and VCLR (Kuang et al., 2021), and add
MotionSqueeze under `motion`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from .checkpoint import Tensors, holds, out_channels
from .motion_squeeze import MotionSqueeze, correlate, displacement
from .resnet2d import RESNET50, ResNet2d, ResNet2dConfig

SEGMENTS = 3
EMBEDDING = 128


@dataclass(frozen=True)
class EncoderConfig:
    resnet: ResNet2dConfig = RESNET50
    # The channels that MotionSqueeze matches. With 0, there is none.
    motion_width: int = 64

    @property
    def features(self) -> int:
        return self.resnet.stage_channels[-1]

    @classmethod
    def from_tensors(cls, tensors: Tensors, prefix: str = "") -> "EncoderConfig":
        reduction = f"{prefix}motion.chnl_reduction.0"
        width = out_channels(tensors, reduction) if holds(tensors, reduction) else 0
        return cls(ResNet2dConfig.from_tensors(tensors, prefix), width)


def arriving_motion(described: Tensor, previous: Tensor) -> Tensor:
    """[N, 3, H, W]: how what is at each place moved to get there, and the confidence.

    MotionSqueeze as published looks a frame ahead. Looking back needs no later frame, and only the
    few matched channels of the earlier one. The sign is the same: moving right is positive.
    """
    found = displacement(correlate(described, previous), steady=True)
    return (found * found.new_tensor([[-1], [-1], [1]])).reshape(-1, 3, *described.shape[2:])


class Encoder(ResNet2d):
    """A vector for each frame, which depends on that frame and the one before it."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config.resnet)
        self.shape = config
        channels, width = config.resnet.stage_channels[1], config.motion_width
        self.motion = MotionSqueeze(channels, width) if width else None

    def early(self, frames: Tensor) -> Tensor:
        """The maps that MotionSqueeze takes."""
        maps: Tensor = self.layer2(self.layer1(self.stem(frames)))
        return maps

    def late(self, maps: Tensor) -> Tensor:
        features: Tensor = self.layer4(self.layer3(maps)).mean((2, 3))
        return features

    def encode_stills(self, frames: Tensor) -> Tensor:
        """[N, 3, H, W] to [N, features], past MotionSqueeze."""
        return self.late(self.early(frames))

    def encode_clips(self, clips: Tensor) -> Tensor:
        """[B, T, 3, H, W] to [B, T, features]. A clip's first frame has the second's motion."""
        maps = self.early(clips.flatten(0, 1))
        if self.motion:
            described = self.motion.describe(maps).unflatten(0, clips.shape[:2])
            later, earlier = described[:, 1:].flatten(0, 1), described[:, :-1].flatten(0, 1)
            pairs = arriving_motion(later, earlier).unflatten(0, (len(clips), -1))
            motion = torch.cat([pairs[:, :1], pairs], 1).flatten(0, 1)
            maps = maps + self.motion.flow_refinement(motion)
        features: Tensor = self.late(maps).unflatten(0, clips.shape[:2])
        return features


class SideClassifier(nn.Linear):
    """The mean features before and after a moment, [..., 2, features], to two logits.

    PC is linear in the two sides, so it cannot ask whether they differ. One that `compares` also
    sees the size of their difference in each feature.
    """

    def __init__(self, features: int, compares: bool) -> None:
        super().__init__((2 + compares) * features, 2)
        self.compares = compares

    def forward(self, sides: Tensor) -> Tensor:
        seen = sides.flatten(-2)
        if self.compares:
            before, after = sides.unbind(-2)
            seen = torch.cat([seen, (after - before).abs()], -1)
        return super().forward(seen)


class SideDistance(nn.Module):
    """Stands in for a classifier, with no weights: its softmax is the sides' cosine distance."""

    # Keeps the logarithms finite, and above rounding noise, where nothing changes.
    _FLOOR = 1e-4

    def forward(self, sides: Tensor) -> Tensor:
        before, after = functional.normalize(sides, dim=-1, eps=1e-6).unbind(-2)
        distance = (after - before).square().sum(-1, keepdim=True) / 2
        return (torch.cat([1 - distance, distance], -1) + self._FLOOR).log()


class BoundaryNet(nn.Module):
    """The frames on both sides of a moment, [B, 2 * side, 3, H, W], to two logits."""

    def __init__(self, config: EncoderConfig, compares: bool) -> None:
        super().__init__()
        self.backbone = Encoder(config)
        self.fc = SideClassifier(config.features, compares)

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "BoundaryNet":
        config = EncoderConfig.from_tensors(tensors, "backbone.")
        return cls(config, compares=tensors["fc.weight"].shape[1] == 3 * config.features)

    def forward(self, window: Tensor) -> Tensor:
        features = self.backbone.encode_clips(window)
        logits: Tensor = self.fc(features.unflatten(1, (2, -1)).mean(2))
        return logits


def _head(features: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(features, features), nn.ReLU(inplace=True), nn.Linear(features, EMBEDDING)
    )


class Vclr(Encoder):
    """An encoder with a head for each of the four self-supervised losses."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.fc_inter, self.fc_intra, self.fc_order = (_head(config.features) for _ in range(3))
        self.fc_order_classifier = nn.Linear(2 * SEGMENTS * EMBEDDING, 4)
        self.fc_tsn = _head(config.features)

    def frame_embeddings(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """For the inter-frame and the intra-frame loss."""
        features = self.encode_stills(frames)
        inter, intra = self.fc_inter(features), self.fc_intra(features)
        return functional.normalize(inter.float()), functional.normalize(intra.float())

    def tuple_embeddings(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        """[B, SEGMENTS, T, 3, H, W] to the embeddings for the segment and the order loss."""
        features = self.encode_clips(clips.flatten(0, 1)).mean(1).unflatten(0, clips.shape[:2])
        segment, order = self.fc_tsn(features.mean(1)), self.fc_order(features)
        # As in VCLR's code, the order's embeddings have unit length across the segments.
        return functional.normalize(segment.float()), functional.normalize(order.float()).flatten(1)
