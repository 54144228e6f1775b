"""The two stages: a teacher on motion, and then a student on RGB."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
import torch

from ....export.stages.segments import SegmentRecipe, analysis_of
from ....models.segment_detector import Fusion, Modality, SegmentDetector
from ....runtime.analyses.segments.settings import SegmentSettings
from ...context import Course
from ...data.classes import count_examples, require_examples
from ...lesson import may_mirror
from ...task import Schedule
from .annotations import read_videos
from .labelled_videos import store_reels
from .networks import Origin
from .task import Crops, SegmentTask

_EPOCHS = 35
_LEAST_STEPS = 300
_BATCH = 2
_RATE = 3e-3
_FINE_TUNING_RATE = 1e-3
# A trained backbone should change more slowly than a new head.
_BACKBONE_FACTOR = 0.1


def teach(course: Course) -> dict[str, Any]:
    table: SegmentRecipe = course.table
    options, common = table.train, course.settings
    videos = read_videos(
        course.data, course.validation, options.videos_folder, common.validation_share, common.seed
    )
    labels = sorted(videos.labels)
    given = (labels.index(action.label) for each in videos.training.values() for action in each)
    require_examples("segments", count_examples(labels, given, ()))
    origin = Origin.of(table, labels, common.from_scratch)
    analysis = analysis_of(table, labels, len(origin.head.windows))
    settings = msgspec.convert(analysis.settings, SegmentSettings)
    distils, teacher = options.distillation != "none", None
    if distils and options.teacher_weights:
        teacher = origin.stored_teacher(options.teacher_weights, table)

    folder = Path(options.frames_folder or course.cache)
    training, held_out = (
        store_reels(part, analysis, folder, flow=distils and options.motion == "flow")
        for part in (videos.training, videos.validation)
    )
    sides = ([n for reel in part for n in reel.labels.tolist()] for part in (training, held_out))
    course.record_split("segments", "actions", count_examples(labels, *sides), videos.validation)
    mirror = may_mirror(labels, options.mirror)

    def fit(
        name: str, modality: Modality, fusion: Fusion | None, teacher: SegmentDetector | None
    ) -> SegmentDetector:
        torch.manual_seed(common.seed)
        learner = origin.learner(modality, fusion)
        modalities = [modality, teacher.config.modality] if teacher else [modality]
        crops = Crops(training, modalities, settings, table.size_hw, len(labels), mirror)
        batch = options.batch or _BATCH
        schedule = Schedule(
            steps=max(_EPOCHS * len(crops) // batch, _LEAST_STEPS),
            batch=batch,
            learning_rate=_FINE_TUNING_RATE if origin.pretrained else _RATE,
            rate_factors={"detector.base_model.": _BACKBONE_FACTOR} if origin.pretrained else {},
            validations=4,
        )
        task = SegmentTask(learner, teacher, crops, held_out, analysis, options)
        course.fit(name, task, schedule, options)
        return learner.detector

    if distils and not teacher:
        teacher = fit("segments-teacher", options.motion, None, None)
        course.save("segments-teacher", teacher)
    fusion = options.fusion if options.distillation == "decomposed" else None
    student = fit("segments", "rgb", fusion, teacher)
    return {"weights": course.save("segments", student), "labels": labels}
