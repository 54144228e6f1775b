"""One tick of the chain, for several sources at once: detect, track, pose, classify, fuse."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from time import perf_counter

import numpy as np

from ..bundle.manifest import Manifest, Role
from ..bundle.model import INPUT, Inputs, Model, Work, finish
from ..keypoints.frame import KeypointFrame
from ..preprocess.host import crop_regions
from ..preprocess.image_ops import FrameInputs, ImageOps
from ..results import Floats, Image, People
from ..timings import Timings
from .detection import Detections, detector_outputs, select_people
from .feature_bank import BankMemory, FeatureBank, FutureFrames, KeyFrame
from .skeleton.classifier import SkeletonClassifier, Skeletons, SkeletonWindows
from .skeleton.fusion import ScoreFusion
from .skeleton.layouts import VISIBLE_SCORE
from .tracking import NO_TRACK, Tracker


@dataclass
class SourceMemory:
    """Everything that the chain remembers about one source."""

    tracker: Tracker
    windows: SkeletonWindows | None
    clip: Inputs | None = None
    bank: BankMemory = field(default_factory=BankMemory)


@dataclass(slots=True)
class Step:
    """A frame that stands for one or more ticks of its source."""

    memory: SourceMemory
    content: FrameInputs | KeypointFrame
    frame_hw: tuple[int, int]
    ticks: int
    # The chain's `look_ahead_ticks`, or as many as there are. None if the source cannot wait.
    future_frames: FutureFrames | None = None
    # What came of it: the people, and how many more there were than `max_people`.
    people: People = field(init=False)
    left_out: int = 0


class Chain:
    """With `past_only`, no result depends on later frames, in a file as in a live source."""

    def __init__(
        self,
        manifest: Manifest,
        models: Mapping[Role, Model],
        image_ops: ImageOps,
        past_only: bool = False,
    ) -> None:
        self.manifest = manifest
        self.models = models
        self.image_ops = image_ops
        self.timings = Timings()
        # A CPU has finished its work when it has submitted it, so more in progress is only delay.
        self.overlaps = any(model.backend.name == "tensorrt" for model in models.values())
        self._detector_labels = tuple(manifest.detector.labels if manifest.detector else ())
        self.labels = self._detector_labels
        self._bank: FeatureBank | None = None
        if manifest.detector and isinstance(manifest.detector.bank_clips, int):
            self._bank = FeatureBank(models["bank"], manifest.detector.bank_clips)
        self.look_ahead_ticks = self._bank.look_ahead_ticks if self._bank and not past_only else 0
        self.classifier: SkeletonClassifier | None = None
        if manifest.skeleton:
            self.classifier = SkeletonClassifier(
                manifest.skeleton, manifest.rate_hz, models["skeleton"], models.get("pair")
            )
            self._fusion = ScoreFusion(self._detector_labels, manifest.skeleton)
            self.labels = self._fusion.labels

    def new_memory(self, track_ids: Iterator[int] | None = None) -> SourceMemory:
        manifest = self.manifest
        start_score = manifest.detector.threshold if manifest.detector else 0.0
        max_gap_ticks = manifest.tracking.max_gap_s * manifest.rate_hz
        return SourceMemory(
            Tracker(manifest.tracking, manifest.rate_hz, start_score, track_ids),
            self.classifier.new_windows(max_gap_ticks) if self.classifier else None,
        )

    def work(self, steps: Sequence[Step]) -> Work[list[People]]:
        """The people in each step. The steps are of different sources, and of one kind."""
        if isinstance(steps[0].content, KeypointFrame):
            people = [_from_keypoints(step) for step in steps]
        else:
            people = yield from self._observe(steps)
        if not self.classifier:
            return people
        skeletons = [
            Skeletons(s.memory.windows, p.tracks, p.boxes_xyxy, p.keypoints, s.frame_hw, s.ticks)
            for s, p in zip(steps, people, strict=True)
            if s.memory.windows
        ]
        scores = yield from self.classifier.update(skeletons, self.timings)
        start = perf_counter()
        for index, p in enumerate(people):
            actions = self._fusion.fuse(p.actions if p.labels else None, scores[index])
            people[index] = People(
                p.tracks, p.boxes_xyxy, p.scores, p.keypoints, actions, self.labels
            )
        self.timings.add("skeleton", start)
        return people

    def detect(self, steps: Sequence[Step]) -> Work[list[Detections]]:
        stage = self.manifest.detector
        if stage is None:
            return [_whole_frame(step.frame_hw) for step in steps]
        start = perf_counter()
        wait = self.models["detector"].submit(self._detector_inputs(steps), detector_outputs(stage))
        self.timings.rows["detector"] += len(steps)
        self.timings.add("detector", start)
        yield True
        start = perf_counter()
        outputs = wait()
        start = self.timings.add("detector", start)
        found = [select_people(stage, outputs, i, step.frame_hw) for i, step in enumerate(steps)]
        self.timings.add("tracking", start)
        return found

    def find_joints(
        self, frames: Sequence[FrameInputs], boxes_xyxy: Sequence[Floats]
    ) -> Work[list[Floats]]:
        """The [N, joints, 3] keypoints for each frame's boxes."""
        stage = self.manifest.pose
        counts = list(map(len, boxes_xyxy))
        if stage is None or not any(counts):
            yield False
            joints = stage.joints if stage else 0
            return [np.empty((count, joints, 3), np.float32) for count in counts]
        start, model = perf_counter(), self.models["pose"]
        sampled = regions = crop_regions(np.concatenate(boxes_xyxy), stage.size_hw, stage.padding)
        if stage.align_corners:
            sampled = regions.copy()
            sampled[:, 2:] *= np.divide(stage.size_hw, np.subtract(stage.size_hw, 1))[::-1]
        bounds = list(pairwise(accumulate(counts, initial=0)))
        crops = (
            {INPUT: inputs.crops(sampled[row : min(row + model.max_batch, end)])}
            for inputs, (first, end) in zip(frames, bounds, strict=True)
            for row in range(first, end, model.max_batch)
        )
        wait = model.submit(crops, ("keypoints",))
        self.timings.rows["pose"] += len(regions)
        self.timings.add("pose", start)
        yield True
        start = perf_counter()
        keypoints = wait()["keypoints"]
        keypoints[..., :2] = keypoints[..., :2] * regions[:, None, 2:] + regions[:, None, :2]
        self.timings.add("pose", start)
        return [keypoints[first:end] for first, end in bounds]

    def estimate_pose(self, image: Image, boxes_xyxy: Floats) -> Floats:
        return finish(self.find_joints([self.image_ops.prepare(image)], [boxes_xyxy]))[0]

    def _detector_inputs(self, steps: Sequence[Step]) -> list[Inputs]:
        if self._bank:
            keys = [
                KeyFrame(s.memory.bank, _inputs_of(s).resized(), s.ticks, s.future_frames)
                for s in steps
            ]
            return self._bank.detector_inputs(keys, self.timings)
        model, clips = self.models["detector"], []
        for step in steps:
            step.memory.clip = model.advance(
                step.memory.clip, _inputs_of(step).resized(), step.ticks
            )
            clips.append(step.memory.clip)
        return clips

    def _observe(self, steps: Sequence[Step]) -> Work[list[People]]:
        detections = yield from self.detect(steps)
        start, tracks = perf_counter(), []
        for index, (step, found) in enumerate(zip(steps, detections, strict=True)):
            ids = step.memory.tracker.update(found.boxes_xyxy, found.scores, step.ticks)
            step.left_out = found.left_out
            listed = ids.tolist()
            order = sorted(range(len(listed)), key=listed.__getitem__)  # NO_TRACK comes first.
            tracked = np.array(order[listed.count(NO_TRACK) :], np.int64)
            detections[index] = found.take(tracked)
            tracks.append(ids.take(tracked))
        self.timings.add("tracking", start)
        keypoints = yield from self.find_joints(
            list(map(_inputs_of, steps)), [found.boxes_xyxy for found in detections]
        )
        people = [
            People(
                ids, found.boxes_xyxy, found.scores, joints, found.actions, self._detector_labels
            )
            for ids, found, joints in zip(tracks, detections, keypoints, strict=True)
        ]
        return people if self.manifest.detector else [_judged_by_pose(each) for each in people]


def _inputs_of(step: Step) -> FrameInputs:
    assert not isinstance(step.content, KeypointFrame)
    return step.content


def _whole_frame(frame_hw: tuple[int, int]) -> Detections:
    box = np.array([[0, 0, frame_hw[1], frame_hw[0]]], np.float32)
    return Detections(box, np.ones(1, np.float32), np.empty((1, 0), np.float32))


def _judged_by_pose(people: People) -> People:
    """With no detector, the joints' scores say whether the frame holds a person at all."""
    scores = people.keypoints[..., 2].mean(axis=1)
    there = scores >= VISIBLE_SCORE
    keypoints = people.keypoints[there]
    boxes = np.concatenate([keypoints[..., :2].min(axis=1), keypoints[..., :2].max(axis=1)], axis=1)
    return People(people.tracks[there], boxes, scores[there], keypoints, people.actions[there], ())


def _from_keypoints(step: Step) -> People:
    frame = step.content
    assert isinstance(frame, KeypointFrame)
    no_actions = np.empty((len(frame.tracks), 0), np.float32)
    return People(frame.tracks, frame.boxes_xyxy, frame.scores, frame.keypoints, no_actions, ())
