"""Each labelled person, cut out once, and the crops that RTMPose learns from."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ...runtime.geometry import area
from ...runtime.preprocess.host import crop_people, crop_regions
from ...runtime.results import Floats, Image
from ..data.dataset import LabelledVideo
from ..data.footage import open_video
from ..frame_cache import HALF_COLOUR, FrameCache, Sampling, Write, clips_on_ticks
from ..task import Example
from .augmentation import MIRRORED_JOINTS, recolouring

# How much more than the runtime's crop is kept, for crops that are turned or zoomed out.
_SURROUNDINGS = 1.6
_LARGEST_ZOOM = 1.3
_SHIFT = 0.06
_TURNED_SHARE = 0.6
_COVERED_SHARE = 0.5
_COLOUR = 0.5


@dataclass(frozen=True)
class Cropping:
    size_hw: tuple[int, int]
    padding: float
    # Keyframes closer than a tick are near copies, and only one of them is used.
    rate_hz: float


class PersonCrops(FrameCache[LabelledVideo]):
    """Everyone who has a known joint, each in the middle of a square picture.

    A square has the scale of the runtime's crop, which is therefore its middle.
    """

    def __init__(self, videos: Sequence[LabelledVideo], cropping: Cropping, folder: Path) -> None:
        self.size_hw, self._cropping = cropping.size_hw, cropping
        self._side = 2 * math.ceil(max(self.size_hw) * _SURROUNDINGS / 2)
        super().__init__([video for video in videos if video.has_joints], folder, HALF_COLOUR)
        people = [(video, n) for video, rows in enumerate(self.rows) for n in range(len(rows))]
        self._people = np.array(people, np.int64)
        self.areas: Floats = np.array([self.rows[video][n, 0] for video, n in people], np.float32)

    def __len__(self) -> int:
        return len(self.areas)

    def crop(self, index: int, warp: Floats | None = None) -> tuple[Image, Floats]:
        """The crop, and its joints. `warp` is an affine map about the middle, [2, 3]."""
        video, number = self._people[index]
        square = self.read(video, [number])[0]
        matrix = np.eye(2, 3) if warp is None else warp.astype(np.float64)
        matrix[:, 2] += np.array(self.size_hw[::-1]) // 2 - matrix[:, :2].sum(1) * self._side / 2
        crop = cv2.warpAffine(square, matrix, self.size_hw[::-1])
        joints = self.rows[video][number, 1:].reshape(-1, 3).astype(np.float32)
        joints[:, :2] = joints[:, :2] @ matrix[:, :2].T + matrix[:, 2]
        return np.asarray(crop), joints

    def _decode(self, video: LabelledVideo, write: Write) -> Iterator[Sequence[float]]:
        """A row is a person's area and then their joints."""
        keyframes = [keyframe for keyframe in video.keyframes if keyframe.keypoints[..., 2].any()]
        sampling = Sampling(self._cropping.rate_hz, 1.0, 1, video.size_hw, "nearest")
        source, times_s = open_video(video.path, video.fps), [key.time_s for key in keyframes]
        for index, (frame,) in clips_on_ticks(source.name, source, times_s, sampling):
            keyframe = keyframes[index]
            known = keyframe.keypoints[..., 2].any(axis=1)
            for box, joints in zip(
                keyframe.boxes_xyxy[known], keyframe.keypoints[known], strict=True
            ):
                region = crop_regions(box[None], self.size_hw, self._cropping.padding)[0]
                scale = self.size_hw[1] / region[2]
                corner = region[:2] + (region[2:] - self._side / scale) / 2
                around = np.array([[*corner, self._side / scale, self._side / scale]])
                write(crop_people(frame.image, around, (self._side, self._side))[0])
                xy = (joints[:, :2] - corner) * scale
                yield area(box) * scale**2, *np.column_stack([xy, joints[:, 2] > 0]).flat

    def _settings(self, video: LabelledVideo) -> object:
        labels = [
            (k.time_s, k.boxes_xyxy.tobytes(), k.keypoints.tobytes()) for k in video.keyframes
        ]
        return video.fps, labels, self._cropping

    def _pixels(self, video: LabelledVideo) -> float:
        gaps_s = np.diff([key.time_s for key in video.keyframes], prepend=-np.inf)
        people = [key.keypoints[..., 2].any(axis=1).sum() for key in video.keyframes]
        return float(np.minimum(gaps_s * self._cropping.rate_hz, 1) @ people * self._side**2)


@dataclass(frozen=True)
class PoseExamples:
    people: PersonCrops
    rotation_degrees: float

    def __len__(self) -> int:
        return len(self.people)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        size = np.array(self.people.size_hw[::-1])
        degrees = rng.uniform(-1, 1) * self.rotation_degrees * (rng.random() < _TURNED_SHARE)
        warp = cv2.getRotationMatrix2D((0, 0), degrees, _LARGEST_ZOOM ** rng.uniform(-1, 1))
        warp[:, 2] = rng.normal(0, _SHIFT, 2) * size
        crop, joints = self.people.crop(index, warp.astype(np.float32))
        # Which joints are left and right is known only for COCO's.
        if len(joints) == 17 and rng.random() < 0.5:
            crop, joints = crop[:, ::-1], joints[MIRRORED_JOINTS[17]]
            joints[:, 0] = size[0] - 1 - joints[:, 0]
        crop = np.asarray(cv2.transform(crop, recolouring(rng, _COLOUR)), np.uint8)
        if rng.random() < _COVERED_SHARE:
            extent = rng.uniform(0.2, 0.4, 2) * size
            corner = rng.random(2) * (size - extent)
            (left, top), (right, bottom) = np.array([corner, corner + extent], np.int64)
            crop[top:bottom, left:right] = rng.integers(256, size=3)
        joints[:, 2] *= ((joints[:, :2] >= 0) & (joints[:, :2] < size)).all(axis=1)
        return {"crop": crop, "joints": joints}
