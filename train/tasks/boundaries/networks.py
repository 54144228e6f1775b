"""The networks that training starts from: new ones, or whatever a checkpoint can give them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from ....common.errors import ActedgeError, CheckpointError
from ....export.stages.boundaries import BoundaryTraining
from ....models.boundaries import BoundaryNet, Encoder, EncoderConfig, Vclr
from ....models.checkpoint import read_tensors
from ....models.loading import load_tensors
from ....models.resnet2d import RESNET18, RESNET50, ResNet2dConfig

_BACKBONES = {
    "resnet10": ResNet2dConfig(depths=(1, 1, 1, 1)),
    "resnet18": RESNET18,
    "resnet50": RESNET50,
}
# Where torchvision and VCLR, PC, MSNet and MoCo keep their ResNet.
_PREFIXES = ("", "backbone.", "base_model.", "encoder_q.")
_ENCODER_PARTS = ("conv1.", "bn1.", "layer", "motion.")
_MOTION_PARTS = ("chnl_reduction.", "flow_refinement.")
_HEADS = ("fc_inter", "fc_intra", "fc_order", "fc_tsn")
# New motion features start small, so that they do not drown what a checkpoint knows.
_NEW_MOTION_GAIN = 0.1


@dataclass(frozen=True)
class InitialEncoder:
    encoder: Encoder
    # VCLR's heads, by its names for their tensors.
    heads: dict[str, Tensor] = field(default_factory=dict)
    classifier: dict[str, Tensor] = field(default_factory=dict)

    def vclr(self) -> Vclr:
        network = Vclr(self.encoder.shape)
        new = network.state_dict()
        heads = {k: t for k, t in self.heads.items() if k in new and t.shape == new[k].shape}
        network.load_state_dict(new | heads | self.encoder.state_dict())
        return network

    def boundary_net(self, compares: bool) -> BoundaryNet:
        network = BoundaryNet(self.encoder.shape, compares)
        network.backbone.load_state_dict(self.encoder.state_dict())
        weight, bias = (nn.init.zeros_(each).detach() for each in network.fc.parameters())
        if self.classifier:
            known = self.classifier["weight"][:, : weight.shape[1]]
            weight[:, : known.shape[1]] = known
            bias.copy_(self.classifier["bias"])
        return network

    def after(self, trained: Vclr) -> InitialEncoder:
        """With the encoder of `trained`, for whose features no classifier is known."""
        tensors = trained.state_dict()
        self.encoder.load_state_dict({key: tensors[key] for key in self.encoder.state_dict()})
        return InitialEncoder(self.encoder, tensors)


def new_encoder(settings: BoundaryTraining) -> InitialEncoder:
    resnet = replace(_BACKBONES[settings.backbone], width=settings.width)
    return InitialEncoder(Encoder(EncoderConfig(resnet, settings.width if settings.motion else 0)))


def read_encoder(path: Path) -> InitialEncoder:
    """Every tensor of the checkpoint's encoder must fit. Heads that do not are left behind."""
    tensors = read_tensors(path)
    prefix = next((each for each in _PREFIXES if f"{each}conv1.weight" in tensors), None)
    if prefix is None or tensors[f"{prefix}conv1.weight"].shape[1:] != (3, 7, 7):
        raise ActedgeError(f"{path} holds no ResNet for RGB frames in torchvision's layout.")
    inner = {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
    own = {key: t for key, t in inner.items() if key.startswith(_ENCODER_PARTS)}
    own |= {f"motion.{key}": t for key, t in inner.items() if key.startswith(_MOTION_PARTS)}
    try:
        encoder = Encoder(EncoderConfig.from_tensors(own))
        load_tensors(encoder, own, "ResNet")
    except CheckpointError as error:
        raise ActedgeError(f"{path}: {error}.") from error
    # MoCo v2's one head starts all four, as in VCLR.
    heads = {h + key[2:]: t for key, t in inner.items() if key[:3] == "fc." for h in _HEADS}
    weight = tensors.get("fc.weight", torch.empty(0))
    classifies = weight.shape in [(2, parts * encoder.shape.features) for parts in (2, 3)]
    classifier = {"weight": weight, "bias": tensors.get("fc.bias", torch.zeros(2))}
    return InitialEncoder(encoder, heads | inner, classifier if classifies else {})


def with_motion(initial: InitialEncoder, wanted: bool) -> InitialEncoder:
    """Adds MotionSqueeze to a checkpoint's encoder, or takes it out."""
    old = initial.encoder
    if wanted == bool(old.motion):
        return initial
    encoder = Encoder(EncoderConfig(old.config, old.config.width if wanted else 0))
    encoder.load_state_dict(old.state_dict(), strict=False)
    if encoder.motion:
        *_, last_norm = (m for m in encoder.motion.modules() if isinstance(m, nn.BatchNorm2d))
        nn.init.constant_(last_norm.weight, _NEW_MOTION_GAIN)
    return replace(initial, encoder=encoder)
