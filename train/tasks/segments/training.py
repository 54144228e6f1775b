"""The two stages: a teacher on motion, and then a student on RGB."""

from __future__ import annotations

from pathlib import Path

import msgspec
import torch

from ....export.stages.segments import SegmentRecipe, analysis_of
from ....models.segment_detector import Fusion, Modality, SegmentDetector
from ....runtime.analyses.segments.settings import SegmentSettings
from ...context import Changes, TrainContext
from ...data.classes import count_examples, require_examples
from ...task import Schedule
from ..augmentation import may_mirror
from .labelled_videos import cache_videos, read_videos
from .networks import ModelFactory
from .task import SegmentTask, WindowExamples

_EPOCHS = 35
_LEAST_STEPS = 300
_BATCH = 2
_RATE = 3e-3
_FINE_TUNING_RATE = 1e-3
# A trained backbone should change more slowly than a new head.
_BACKBONE_FACTOR = 0.1


def train_segments(
    context: TrainContext, table: SegmentRecipe, data: list[Path], validation: list[Path]
) -> Changes:
    options, common = table.train, context.settings
    videos = read_videos(
        data,
        validation,
        options.videos_folder,
        common.validation_share,
        common.seed,
    )
    labels = sorted(videos.labels)
    given = (labels.index(action.label) for each in videos.training.values() for action in each)
    require_examples("segments", count_examples(labels, given, ()))
    factory = ModelFactory.of(table, labels, common.from_scratch)
    analysis = analysis_of(table, labels, len(factory.head.windows))
    settings = msgspec.convert(analysis.settings, SegmentSettings)
    distils, teacher = options.distillation != "none", None
    if distils and options.teacher_weights:
        teacher = factory.stored_teacher(options.teacher_weights, table)

    folder = Path(options.frames_folder or context.cache)
    training, held_out = (
        cache_videos(part, analysis, folder, flow=distils and options.motion == "flow")
        for part in (videos.training, videos.validation)
    )
    sides = ([n for video in part for n in video.labels.tolist()] for part in (training, held_out))
    context.record_split("segments", "actions", count_examples(labels, *sides), videos.validation)
    mirror = may_mirror(labels, options.mirror)

    def fit(
        name: str, modality: Modality, fusion: Fusion | None, teacher: SegmentDetector | None
    ) -> SegmentDetector:
        torch.manual_seed(common.seed)
        learner = factory.learner(modality, fusion)
        modalities = [modality, teacher.config.modality] if teacher else [modality]
        crops = WindowExamples(training, modalities, settings, table.size_hw, len(labels), mirror)
        batch = options.batch or _BATCH
        schedule = Schedule(
            steps=max(_EPOCHS * len(crops) // batch, _LEAST_STEPS),
            batch=batch,
            learning_rate=_FINE_TUNING_RATE if factory.pretrained else _RATE,
            rate_factors={"detector.base_model.": _BACKBONE_FACTOR} if factory.pretrained else {},
            validations=4,
        )
        task = SegmentTask(learner, teacher, crops, held_out, analysis, options)
        context.fit(name, task, schedule, options)
        return learner.detector

    if distils and not teacher:
        teacher = fit("segments-teacher", options.motion, None, None)
        context.save("segments-teacher", teacher)
    fusion = options.fusion if options.distillation == "decomposed" else None
    student = fit("segments", "rgb", fusion, teacher)
    return {"weights": context.save("segments", student), "labels": labels}
