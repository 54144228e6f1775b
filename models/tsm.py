"""TSM (Lin et al., 2019): a 2D ResNet that shifts channels between the frames of a snippet."""

from dataclasses import dataclass, replace

from torch import Tensor, nn

from .checkpoint import Tensors, out_channels
from .resnet2d import RESNET18, RESNET50, ResNet2d, ResNet2dConfig

# Of every published checkpoint. No tensor depends on it.
SNIPPET_FRAMES = 8

TSM18 = replace(RESNET18, shift_frames=SNIPPET_FRAMES, wraps_shifted=True)
TSM50 = replace(RESNET50, shift_frames=SNIPPET_FRAMES, wraps_shifted=True)


@dataclass(frozen=True)
class TsmConfig:
    backbone: ResNet2dConfig = TSM18
    classes: int = 400

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "TsmConfig":
        backbone = ResNet2dConfig.from_tensors(tensors, "base_model.", SNIPPET_FRAMES)
        return cls(backbone, out_channels(tensors, "new_fc"))


def snippet_features(backbone: ResNet2d, frames: Tensor) -> Tensor:
    """[snippets * frames, C, H, W] to [snippets, channels]: the mean over space and time."""
    config = backbone.config
    pooled: Tensor = backbone(frames).mean((2, 3))
    return pooled.reshape(-1, config.shift_frames, config.stage_channels[-1]).mean(1)


class Tsm(nn.Module):
    """The published classifier, whose backbone a temporal action detector starts from."""

    def __init__(self, config: TsmConfig) -> None:
        super().__init__()
        self.config = config
        self.base_model = ResNet2d(config.backbone)
        self.new_fc = nn.Linear(config.backbone.stage_channels[-1], config.classes)

    def forward(self, snippets: Tensor) -> Tensor:
        """[B, frames, C, H, W] to logits."""
        logits: Tensor = self.new_fc(snippet_features(self.base_model, snippets.flatten(0, 1)))
        return logits
