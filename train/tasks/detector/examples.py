"""A detector's examples: stored clips with the people in their last frames."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ....runtime.geometry import area
from ....runtime.preprocess.host import input_extent
from ....runtime.results import Floats, Image, Ints
from ...data.dataset import LabelledVideo
from ...frame_cache import ClipCache, Sampling
from ...task import Example
from ..augmentation import Augmentation
from .losses import NO_LABEL


class DetectorExamples:
    """Every usable keyframe of `videos`, those with nobody in them included.

    Everyone has a row of `boxes_xyxy`, in pixels of the network's input, and one of `actions`, as
    1, 0 or NO_LABEL. Worker processes share arrays, where each would copy a list of objects.
    """

    def __init__(
        self,
        videos: Sequence[LabelledVideo],
        labels: Sequence[str],
        sampling: Sampling,
        folder: Path,
        augmentation: Augmentation | None = None,
    ) -> None:
        self.labels, self.size_hw = list(labels), sampling.size_hw
        self._cache = ClipCache(videos, sampling, folder)
        self._augmentation = augmentation
        input_size = np.array(sampling.size_hw[::-1] * 2, np.float32)
        scales = [
            input_size / input_extent(video.size_hw, sampling.size_hw, sampling.resize)
            for video in videos
        ]
        boxes, actions = [np.empty((0, 4), np.float32)], [np.empty((0, len(labels)), np.int8)]
        for index, place in self._cache.origins.tolist():
            video, keyframe = videos[index], videos[index].keyframes[place]
            inside = keyframe.boxes_xyxy.clip(0, video.size_hw[::-1] * 2)
            in_view = area(inside) > 0
            boxes.append(inside[in_view] * scales[index])
            own = keyframe.actions.astype(np.int8)
            if keyframe.actions_known is not None:
                own[~keyframe.actions_known] = NO_LABEL
            actions.append(own[in_view])
        self._starts = np.cumsum([len(own) for own in boxes])
        self.boxes_xyxy: Floats = np.concatenate(boxes, dtype=np.float32)
        self.actions: NDArray[np.int8] = np.concatenate(actions)

    def __len__(self) -> int:
        return len(self._cache)

    def clip(self, index: int) -> Image:
        return self._cache.clip(index)

    def people(self, index: int) -> tuple[Floats, NDArray[np.int8]]:
        """The boxes and actions in a clip's last frame."""
        rows = slice(self._starts[index], self._starts[index + 1])
        return self.boxes_xyxy[rows], self.actions[rows]

    def clips_with(self, label: int) -> Ints:
        rows = np.flatnonzero(self.actions[:, label] > 0)
        return np.unique(np.searchsorted(self._starts, rows, side="right") - 1)

    def box_sizes(self) -> Floats:
        return self.boxes_xyxy[:, 2:] - self.boxes_xyxy[:, :2]

    def known_actions(self) -> NDArray[np.int8]:
        is_known: NDArray[np.bool_] = self.actions[:, 0] != NO_LABEL
        return self.actions[is_known]

    def label_shares(self) -> list[float]:
        """The share of people who have each label."""
        return [float(share) for share in self.known_actions().mean(axis=0)]

    def put_first(self, labels: Sequence[str]) -> None:
        order = np.argsort([label not in labels for label in self.labels], kind="stable")
        self.labels, self.actions = [self.labels[i] for i in order], self.actions[:, order]

    def example(self, index: int, rng: np.random.Generator) -> Example:
        clip, (boxes, actions) = self.clip(index), self.people(index)
        if self._augmentation:
            clip, boxes = self._augmentation.apply(rng, clip, boxes)
        # The losses pass over empty boxes, and one of them keeps an empty room's arrays in shape.
        return {
            "clips": clip,
            "boxes": np.vstack([boxes, np.zeros(4)], dtype=np.float32),
            "actions": np.vstack([actions, np.zeros(actions.shape[1])], dtype=np.float32),
        }
