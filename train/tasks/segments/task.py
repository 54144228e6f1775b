"""The examples, loss and validation of a teacher, and of a student with or without one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ....evaluate.datasets.segments import THUMOS14_TIOUS, Action, average_map, segment_map
from ....export.recipe.schema import IMAGENET
from ....export.stages.segments import SegmentTraining
from ....models.actionformer import ActionFormer, Predictions, level_masks
from ....models.segment_detector import Modality, SegmentDetector
from ....models.tsm import snippet_features
from ....runtime.analyses.contract import Analysis
from ....runtime.analyses.segments.analyser import Windows, spans_of
from ....runtime.analyses.segments.candidates import Candidates
from ....runtime.analyses.segments.settings import SegmentSettings, settings_for_scoring
from ...data.classes import class_scores
from ...task import Batch, Example, Scores
from .labelled_videos import ActionVideo
from .losses import Normaliser, assign, detection_loss, feature_loss, response_loss

# Brings gradients in grey levels, and flow in its stored steps, near the size of normalised RGB.
_MOTION_SCALE = 1 / 16


class WindowExamples:
    """All `modalities` show one window, so that teacher and student pair up point by point."""

    def __init__(
        self,
        videos: Sequence[ActionVideo],
        modalities: Sequence[Modality],
        settings: SegmentSettings,
        size_hw: tuple[int, int],
        classes: int,
        mirror: bool,
    ) -> None:
        self._modalities, self._settings, self._size_hw = modalities, settings, size_hw
        self._classes, self._mirror = classes, mirror
        self._ticks = settings.window_steps * settings.snippet_frames
        self._videos = [
            video for video in videos for _ in range(math.ceil(video.ticks / self._ticks))
        ]

    def __len__(self) -> int:
        return len(self._videos)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        video, settings = self._videos[index], self._settings
        frames, window = settings.snippet_frames, settings.window_steps
        # Like the runtime's first and last, some windows begin with the video or overhang its end.
        spare = min(self._ticks, video.ticks) // 4
        start = max(int(rng.integers(-spare, max(video.ticks - self._ticks, 0) + spare + 1)), 0)
        steps = min(math.ceil((video.ticks - start) / frames), window)

        # An action that the window cuts counts as far as it shows: the runtime joins the pieces.
        whole = (video.bounds - start) / frames - 0.5
        bounds = whole.clip(-0.5, steps - 0.5)
        shown = np.ptp(bounds, axis=1) >= np.minimum(np.ptp(whole, axis=1) / 2, 1)
        targets = assign(bounds[shown], video.labels[shown], self._classes, window, settings.levels)
        example = {
            "mask": (np.arange(window) < steps).astype(np.float32)[None],
            **targets._asdict(),
        }

        height, width = self._size_hw
        top, left = rng.integers(np.subtract(video.size_hw, self._size_hw) + 1)
        mirrored = self._mirror and rng.random() < 0.5
        for modality in self._modalities:
            pixels = video.read(modality, start, start + steps * frames)
            pixels = pixels[:, top : top + height, left : left + width]
            if mirrored:
                pixels = pixels[:, :, ::-1]
                if modality == "flow":
                    pixels = pixels * np.array([-1, 1], np.int8)
            example[modality] = pixels.reshape(steps, frames, height, width, -1)
        return example


class Learner(nn.Module):
    """A detector, with the parts that only its training needs."""

    def __init__(self, detector: SegmentDetector, shared_head: ActionFormer | None) -> None:
        super().__init__()
        self.detector, self.shared_head = detector, shared_head
        self.normaliser = Normaliser()


class SegmentTask:
    def __init__(
        self,
        learner: Learner,
        teacher: SegmentDetector | None,
        examples: WindowExamples,
        held_out: Sequence[ActionVideo],
        analysis: Analysis,
        options: SegmentTraining,
    ) -> None:
        self.network, self.examples = learner, examples
        self._teacher, self._held_out = teacher, held_out
        self._analysis, self._options = analysis, options
        self._settings = settings_for_scoring(analysis.settings)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        detector, mask = self.network.detector, batch["mask"]
        valid = torch.cat(level_masks(mask, self._settings.levels), 2)[:, 0]
        positives = self.network.normaliser(batch["classes"], valid)

        def total(terms: tuple[Tensor, Tensor]) -> Tensor:
            loss: Tensor = (terms[0] + self._options.regression_weight * terms[1]) / positives
            return loss

        def against_truth(found: Predictions) -> Tensor:
            truth = batch["classes"], batch["offsets"], valid
            return total(detection_loss(found, *truth, self._options.label_smoothing))

        features = _encode(detector, batch)
        if detector.branches and self.network.shared_head:
            branches = detector.branches
            appearance, motion = (
                branches.appearance(features, mask),
                branches.motion(features, mask),
            )
            both = self.network.shared_head(torch.cat([appearance, motion]), mask.repeat(2, 1, 1))
            by_appearance, answers = map(Predictions, both.logits.chunk(2), both.offsets.chunk(2))
            joint = detector.joint_head(branches.fuse(appearance, motion, mask), mask)
            terms = {"detection": against_truth(joint), "appearance": against_truth(by_appearance)}
        else:
            motion, answers = features, detector(features, mask)
            terms = {"detection": against_truth(answers)}
        if self._teacher:
            with torch.no_grad():
                wanted = _encode(self._teacher.to(mask.device), batch)
                wanted_answers = self._teacher(wanted, mask)
            terms["response"] = total(response_loss(answers, wanted_answers, valid))
            terms["feature"] = self._options.feature_weight * feature_loss(motion, wanted, mask)
        return terms

    def validate(self) -> Scores:
        """Average mAP at THUMOS14's thresholds, with the runtime's windows and suppression."""
        labels = self._analysis.labels
        truth = {
            str(index): [
                Action(labels[i], *ends) for i, ends in zip(r.labels, r.bounds, strict=True)
            ]
            for index, r in enumerate(self._held_out)
        }
        if not any(truth.values()):
            return {}
        found = {str(index): self._detect(video) for index, video in enumerate(self._held_out)}
        by_threshold = segment_map(truth, found, THUMOS14_TIOUS)
        overall = {"average_map": average_map(by_threshold), "map@0.5": by_threshold[0.5].mean}
        by_class = {
            label: fmean(each.by_label[label] for each in by_threshold.values())
            for label in by_threshold[0.5].by_label
        }
        return class_scores(overall, by_class, labels)

    def _detect(self, video: ActionVideo) -> list[Action]:
        detector, settings = self.network.detector, self._settings
        device, modality = self.network.normaliser.value.device, detector.config.modality

        def head(*inputs: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
            logits, offsets = detector(*(torch.from_numpy(each).to(device) for each in inputs))
            return logits.cpu().numpy(), offsets.cpu().numpy()

        height, width = size_hw = self._analysis.framing.size_hw
        top, left = np.subtract(video.size_hw, size_hw) // 2
        windows, found = Windows(settings, head), Candidates.none()
        chunk = settings.window_steps * settings.snippet_frames
        padded = video.ticks + -video.ticks % settings.snippet_frames
        for start in range(0, padded, chunk):
            pixels = video.read(modality, start, min(start + chunk, padded))
            middle = torch.from_numpy(pixels[:, top : top + height, left : left + width])
            features = snippet_features(detector.base_model, prepare(middle.to(device), modality))
            found += windows.add(features.cpu().numpy())
        spans = spans_of(found + windows.finish(), settings, self._analysis.labels, video.ticks)
        return [Action(s.label, s.start_tick, s.end_tick or 0, s.score) for s in spans]


def prepare(pixels: Tensor, modality: Modality) -> Tensor:
    """Stored frames [N, H, W, C] to the backbone's input."""
    x = pixels.float()
    if modality == "rgb":
        x = (x - x.new_tensor(IMAGENET.mean)) / x.new_tensor(IMAGENET.std)
    else:
        x = x * _MOTION_SCALE
    return x.permute(0, 3, 1, 2)


def _encode(detector: SegmentDetector, batch: Batch) -> Tensor:
    modality, mask = detector.config.modality, batch["mask"]
    snippets = batch[modality]
    shown = snippets[mask[:, 0, : snippets.shape[1]] > 0]
    return detector.encode(prepare(shown.flatten(0, 1), modality), mask)
