"""Each network's inputs from generated scenes, for an export that is given no footage.

Boxes and joints are the scenes' own, since a network trained on film may not see these figures.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ...evaluate.parity.recording import RecordingModel, Samples, run_chain
from ...runtime.bundle.manifest import (
    DetectorStage,
    Manifest,
    PoseStage,
    Role,
    SkeletonStage,
    stage_of,
)
from ...runtime.bundle.model import INPUT, samples_of
from ...runtime.people.feature_bank import FEATURES, frame_names
from ...runtime.preprocess.host import crop_people, crop_regions, resize_frame
from ...runtime.results import Floats, Image
from ...runtime.video import ArraySource
from ...scenes import Scene
from ..precision.graphs import StageGraphs

# Apart from the seeds of the starter's training and of its tests.
_FIRST_SEED = 200_000
_SEEDS_PER_SPLIT = 10_000
_SIZE_HW = (288, 512)
_TRUTH_RATE_HZ = 10
_ANALYSED_SCENES = 2
# The COCO joint nearest to each of the Kinect's 25.
_KINECT_FROM_COCO = [
    *(11, 11, 5, 0),  # The spine and the head.
    *(5, 7, 9, 9, 6, 8, 10, 10),  # The arms.
    *(11, 13, 15, 15, 12, 14, 16, 16),  # The legs.
    *(6, 9, 9, 10, 10),  # The top of the spine, and the fingers.
]


def generated_samples(
    manifest: Manifest, graphs: Mapping[Role, StageGraphs], counts: Mapping[Role, int], split: int
) -> Samples:
    first = _FIRST_SEED + split * _SEEDS_PER_SPLIT
    scenes = [
        Scene(first + i, size_hw=_SIZE_HW, people=2 + i % 2) for i in range(max(counts.values()))
    ]
    samples: Samples = {}
    for name in dict.fromkeys(s for s in map(stage_of, counts) if s in manifest.analyses):
        own = {role: count for role, count in counts.items() if stage_of(role) == name}
        recorders = {role: RecordingModel(graphs[role].model(), n) for role, n in own.items()}
        samples |= _analysis_samples(manifest, name, recorders, first)
    made: list[Image] | list[Floats] | list[NDArray[Any]]
    for role, count in counts.items():
        if role in samples:
            continue
        if role in ("detector", "bank"):
            made = list(_detector_samples(manifest, graphs, role, scenes[:count]))
        elif role == "pose" and manifest.pose:
            made = [_crop(scene, manifest.pose) for scene in scenes[:count]]
        elif manifest.skeleton:
            people = 2 if role == "pair" else 1
            made = [_window(s, manifest.skeleton, people, manifest.rate_hz) for s in scenes[:count]]
        samples[role] = np.stack(made)
    return samples


def _analysis_samples(
    manifest: Manifest, name: str, recorders: Mapping[Role, RecordingModel], first_seed: int
) -> Samples:
    analysis = manifest.analyses[name]
    alone = replace(manifest, detector=None, pose=None, skeleton=None, analyses={name: analysis})
    for seed in range(first_seed, first_seed + _ANALYSED_SCENES):
        scene = Scene(seed, duration_s=max(analysis.context_s, 0.5), size_hw=_SIZE_HW)
        deque(run_chain(alone, recorders, _filmed(scene, analysis.rate_hz)), maxlen=0)
    return {role: recorder.samples() for role, recorder in recorders.items()}


def _filmed(scene: Scene, fps: float) -> ArraySource:
    return ArraySource("scene", lambda: ((t, scene.render(t)) for t in scene.times(fps)))


def _moment_s(scene: Scene) -> float:
    return scene.duration_s * (0.5 + scene.seed % 10 / 20)


def _detector_samples(
    manifest: Manifest, graphs: Mapping[Role, StageGraphs], role: Role, scenes: Sequence[Scene]
) -> NDArray[Any]:
    assert manifest.detector
    reader = graphs.get("bank", graphs["detector"])
    frames = reader.clip_frames
    clips = np.stack([_clip(s, manifest.detector, frames, manifest.rate_hz) for s in scenes])
    if "bank" not in graphs:
        return clips if reader.history else clips[:, -1]
    by_frame = samples_of(dict(zip(frame_names(frames), clips.swapaxes(0, 1), strict=True)))
    if role == "bank":
        return by_frame
    # A bank of one clip has the widest range.
    features = reader.model().evaluate(by_frame)[FEATURES]
    return samples_of({INPUT: clips[:, -1], FEATURES: features})


def _clip(scene: Scene, stage: DetectorStage, frames: int, rate_hz: float) -> Image:
    times = np.maximum(_moment_s(scene) - np.arange(frames)[::-1] / rate_hz, 0)
    return np.stack([resize_frame(scene.render(t), stage.size_hw, stage.resize) for t in times])


def _crop(scene: Scene, stage: PoseStage) -> Image:
    time_s = _moment_s(scene)
    regions = crop_regions(scene.truth(time_s).boxes_xyxy[:1], stage.size_hw, stage.padding)
    crop: Image = crop_people(scene.render(time_s), regions, stage.size_hw)[0]
    return crop


def _window(scene: Scene, stage: SkeletonStage, people: int, rate_hz: float) -> Floats:
    span_s = min(stage.window_s or stage.frames / rate_hz, scene.duration_s / 2)
    known = (
        np.linspace(0, span_s, max(2, round(span_s * _TRUTH_RATE_HZ))) + _moment_s(scene) - span_s
    )
    xy = np.stack([scene.truth(time_s).keypoints[:people] for time_s in known], axis=1)
    xy = xy[:, np.linspace(0, len(known) - 1, max(2, round(span_s * rate_hz))).round().astype(int)]
    random = np.random.default_rng(scene.seed)
    joints = np.concatenate(
        [xy + random.normal(0, 1, xy.shape), random.uniform(0.4, 1, (*xy.shape[:3], 1))], -1
    )
    if stage.input.layout == "ntu25":
        joints = joints[:, :, _KINECT_FROM_COCO] * (0.01, -0.01, 0.2)  # Roughly, metres.
        joints += random.normal(0, 0.03, (25, 3))
    window: Floats = stage.features(joints[None], [joints.shape[1]], _SIZE_HW)[0]
    return window
