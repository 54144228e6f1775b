"""Building the teacher and the student, and carrying over what checkpoints have learnt."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from ....common.errors import ActedgeError
from ....export.recipe.weights import fetch_weights, read_labels
from ....export.stages.segments import SegmentRecipe, load_detector
from ....models.actionformer import THUMOS14, ActionFormer, ActionFormerConfig
from ....models.loading import load_checkpoint
from ....models.resnet2d import ResNet2d, ResNet2dConfig
from ....models.segment_detector import (
    CHANNELS,
    Fusion,
    Modality,
    SegmentDetector,
    SegmentDetectorConfig,
    fused_width,
)
from ....models.tsm import TSM18, TSM50, Tsm
from ...data.classes import shared_classes
from .task import Learner

_CLASS_LAYER = "joint_head.cls_head.cls_head."


@dataclass(frozen=True)
class ModelFactory:
    """The architecture that both networks share, and the weights that they start from."""

    backbone: ResNet2dConfig
    head: ActionFormerConfig
    pretrained: ResNet2d | None
    # An earlier student, with its class rows and their places among the new labels.
    earlier: tuple[SegmentDetector, list[int], list[int]] | None

    @classmethod
    def of(cls, table: SegmentRecipe, labels: list[str], from_scratch: bool) -> ModelFactory:
        options = table.train
        backbone = TSM50 if options.backbone == "tsm50" else TSM18
        backbone = replace(backbone, width=options.width, depths=options.depths or backbone.depths)
        head = replace(
            THUMOS14, width=options.head_width, windows=THUMOS14.windows[:1] * options.levels
        )
        pretrained = earlier = None
        if table.weights and not from_scratch:
            student = load_detector(table.weights, table)
            if student.config.modality != "rgb":
                raise ActedgeError(
                    f"{table.weights} is a teacher. Give it as segments.train.teacher_weights."
                )
            known = read_labels(table.labels, student.config.head.classes, "segments")
            earlier = student, *shared_classes("segments", known, labels)
            pretrained, head = student.base_model, student.config.head
        elif options.backbone_weights and not from_scratch:
            path = fetch_weights(options.backbone_weights, table.licence)
            pretrained = load_checkpoint(path, "segments", Tsm).base_model
            if pretrained.config.in_channels != CHANNELS["rgb"]:
                raise ActedgeError(
                    f"{path} was trained on flow. Give a TSM that was trained on RGB."
                )
        backbone = pretrained.config if pretrained else backbone
        backbone = replace(backbone, shift_frames=table.snippet_frames)
        return cls(backbone, replace(head, classes=len(labels)), pretrained, earlier)

    def config(self, modality: Modality, fusion: Fusion | None = None) -> SegmentDetectorConfig:
        backbone = replace(self.backbone, in_channels=CHANNELS[modality])
        head = replace(self.head, inputs=fused_width(backbone, fusion))
        return SegmentDetectorConfig(backbone, head, fusion, modality)

    def learner(self, modality: Modality, fusion: Fusion | None = None) -> Learner:
        detector = SegmentDetector(self.config(modality, fusion))
        if self.pretrained:
            tensors = self.pretrained.state_dict()
            if modality == "flow":
                # As in TSN (Wang et al., 2016), each direction starts as the mean colour.
                grey = tensors["conv1.weight"].mean(1, keepdim=True)
                tensors["conv1.weight"] = grey.repeat(1, CHANNELS["flow"], 1, 1)
            detector.base_model.load_state_dict(tensors)
        if self.earlier and modality == "rgb":
            _carry_over(detector, *self.earlier)
        detector.base_model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return Learner(detector, ActionFormer(self.config(modality).head) if fusion else None)

    def stored_teacher(self, location: str, table: SegmentRecipe) -> SegmentDetector:
        teacher = load_detector(location, table)
        found, needed = _interface(teacher.config), _interface(self.config(table.train.motion))
        if found != needed:
            raise ActedgeError(f"The teacher {location} has {found}, but this run needs {needed}.")
        return teacher


def _interface(config: SegmentDetectorConfig) -> str:
    return (
        f"{config.modality} input, {config.backbone.stage_channels[-1]} features, "
        f"{len(config.head.windows)} levels and {config.head.classes} classes"
    )


def _carry_over(
    new: SegmentDetector, old: SegmentDetector, rows: list[int], places: list[int]
) -> None:
    """Another kind of fusion leaves some tensors without a counterpart, and those start afresh."""
    known = old.state_dict()
    for key, tensor in new.state_dict().items():
        if key.startswith(_CLASS_LAYER):
            tensor[places] = known[key][rows]
        elif key in known and known[key].shape == tensor.shape:
            tensor.copy_(known[key])
