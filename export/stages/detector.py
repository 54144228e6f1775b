"""The networks that a YOWO or YOWOv2 is exported as."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ...common.errors import ActedgeError
from ...models.yowo import Yowo
from ...models.yowov2 import YowoV2
from ...runtime.bundle.manifest import Role
from ...runtime.bundle.model import INPUT
from ...runtime.people.feature_bank import FEATURES, frame_names
from ..exportable import ClipDetector, Exportable, SingleStep
from ..recipe.schema import DetectorRecipe
from ..rewrites import Target
from ..rewrites.yowo.detector import clip_backbone, rewrite_clip_branch, rewrite_key_frame_part
from .heads import Head, Normalise

# As in the paper, whatever the length of the clips that the network was trained on.
BANK_CLIP_FRAMES = 8
_STRIDE = 32


@dataclass(frozen=True)
class DetectorEnds:
    """What comes before and after a clip detector."""

    size_hw: tuple[int, int]
    normalise: Normalise
    head: Head


def detector_networks(
    name: str, network: Yowo | YowoV2, ends: DetectorEnds, recipe: DetectorRecipe
) -> dict[Role, Exportable]:
    frame = torch.zeros(1, *ends.size_hw, 3, dtype=torch.uint8)

    def key_frame_part(inputs: dict[str, Tensor]) -> Exportable:
        rewrite = partial(rewrite_key_frame_part, network)
        return SingleStep(name, rewrite, ends.normalise, ends.head, inputs)

    def clip_branch(target: Target | None) -> nn.Module:
        return _EachFrame(ends.normalise, rewrite_clip_branch(network, BANK_CLIP_FRAMES, target))

    if recipe.feature_bank:
        if network.backbone_2d is None or network.backbone_3d is None:
            raise ActedgeError("detector.feature_bank needs both the 2D and the 3D branch.")
        cells = (side // _STRIDE for side in ends.size_hw)
        features = torch.zeros(1, clip_backbone(network).width, *cells)
        frames = {each: frame.clone() for each in frame_names(BANK_CLIP_FRAMES)}
        bank = SingleStep(name, clip_branch, nn.Identity(), _FeaturesHead(), frames)
        bank.clip_frames = BANK_CLIP_FRAMES
        return {"detector": key_frame_part({INPUT: frame, FEATURES: features}), "bank": bank}
    if network.backbone_3d is None:
        return {"detector": key_frame_part({INPUT: frame})}
    return {
        "detector": ClipDetector(
            name, network, ends.normalise, ends.head, recipe.clip_frames, ends.size_hw
        )
    }


class _EachFrame(nn.Module):
    def __init__(self, normalise: Normalise, branch: nn.Module) -> None:
        super().__init__()
        self.normalise, self.branch = normalise, branch

    def forward(self, *frames: Tensor) -> Tensor:
        features: Tensor = self.branch([self.normalise(frame) for frame in frames])
        return features


class _FeaturesHead(Head):
    names = (FEATURES,)

    def forward(self, features: Tensor) -> tuple[Tensor]:
        return (features,)
