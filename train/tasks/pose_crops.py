"""Each labelled person, cut out once, and the crops that RTMPose learns from."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ...common.files import replacing
from ...runtime.geometry import area
from ...runtime.preprocess.host import crop_people, crop_regions
from ...runtime.results import Floats, Image
from ..data.dataset import LabelledVideo
from ..data.footage import open_video
from ..frame_cache import Sampling, clips_on_ticks
from ..task import Example
from .augmentation import MIRRORED_JOINTS, recolouring

# How much more than the runtime's crop is kept, for crops that are turned or zoomed out.
_SURROUNDINGS = 1.6
_LARGEST_ZOOM = 1.3
_SHIFT = 0.06
_TURNED_SHARE = 0.6
_COVERED_SHARE = 0.5
_COLOUR = 0.5
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95)


@dataclass(frozen=True)
class Cropping:
    size_hw: tuple[int, int]
    padding: float
    # Keyframes closer than a tick are near copies, and only one of them is used.
    rate_hz: float


class PersonCrops:
    """Everyone who has a known joint, each in the middle of a square JPEG in a file in `folder`.

    A square has the scale of the runtime's crop, which is therefore its middle.
    """

    def __init__(self, videos: Sequence[LabelledVideo], cropping: Cropping, folder: Path) -> None:
        # By content, since no run clears the folder on the other machines of a cluster.
        path = folder / f"{_key(videos, cropping)}.people"
        self.size_hw, self._path = cropping.size_hw, path
        self._side = 2 * math.ceil(max(self.size_hw) * _SURROUNDINGS / 2)
        index = path.with_suffix(".npz")
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not index.exists():
                self._write(videos, cropping, index)
        with np.load(index) as arrays:
            self._offsets, self._keypoints = arrays["offsets"], arrays["keypoints"]
            self.areas: Floats = arrays["areas"]

    def __len__(self) -> int:
        return len(self.areas)

    def crop(self, index: int, warp: Floats | None = None) -> tuple[Image, Floats]:
        """The crop, and its joints. `warp` is an affine map about the middle, [2, 3]."""
        start, stop = self._offsets[index : index + 2].tolist()
        square = cv2.imdecode(np.fromfile(self._path, np.uint8, stop - start, offset=start), 1)
        assert square is not None
        matrix = np.eye(2, 3) if warp is None else warp.astype(np.float64)
        matrix[:, 2] += np.array(self.size_hw[::-1]) // 2 - matrix[:, :2].sum(1) * self._side / 2
        crop = cv2.warpAffine(square, matrix, self.size_hw[::-1])
        joints = self._keypoints[index].copy()
        joints[:, :2] = joints[:, :2] @ matrix[:, :2].T + matrix[:, 2]
        return np.asarray(crop[..., ::-1]), joints

    def _write(self, videos: Sequence[LabelledVideo], cropping: Cropping, index: Path) -> None:
        offsets, keypoints, areas = [0], [], []
        with self._path.open("wb") as file:
            for video in tqdm(videos, "Cropping people", disable=None if videos else True):
                for image, box, joints in _people(video, cropping):
                    region = crop_regions(box[None], self.size_hw, cropping.padding)[0]
                    scale = self.size_hw[1] / region[2]
                    corner = region[:2] + (region[2:] - self._side / scale) / 2
                    around = np.array([[*corner, self._side / scale, self._side / scale]])
                    square = crop_people(image, around, (self._side, self._side))[0]
                    file.write(cv2.imencode(".jpg", square[..., ::-1], _JPEG)[1].tobytes())
                    offsets.append(file.tell())
                    xy = (joints[:, :2] - corner) * scale
                    keypoints.append(np.column_stack([xy, joints[:, 2] > 0]))
                    areas.append(area(box) * scale**2)
        with replacing(index) as scratch:
            np.savez(scratch, offsets=offsets, keypoints=np.array(keypoints, "f4"), areas=areas)


def _key(videos: Sequence[LabelledVideo], cropping: Cropping) -> str:
    digest = hashlib.sha256(ascii(cropping).encode())
    for video in videos:
        digest.update(ascii((video.path, [float(key.time_s) for key in video.keyframes])).encode())
        for key in video.keyframes:
            digest.update(key.boxes_xyxy.tobytes() + key.keypoints.tobytes())
    return digest.hexdigest()[:32]


def _people(video: LabelledVideo, cropping: Cropping) -> Iterator[tuple[Image, Floats, Floats]]:
    keyframes = [keyframe for keyframe in video.keyframes if keyframe.keypoints[..., 2].any()]
    if not keyframes:
        return
    sampling = Sampling(cropping.rate_hz, 1.0, 1, video.size_hw, "nearest")
    times_s = [keyframe.time_s for keyframe in keyframes]
    source = open_video(video.path, video.fps)
    for index, (frame,) in clips_on_ticks(source.name, source, times_s, sampling):
        keyframe = keyframes[index]
        for box, joints in zip(keyframe.boxes_xyxy, keyframe.keypoints, strict=True):
            if joints[:, 2].any():
                yield frame.image, box, joints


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
