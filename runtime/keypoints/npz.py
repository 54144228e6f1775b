"""Read keypoints from a NumPy .npz archive, never unpickling anything."""

from __future__ import annotations

import logging
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ..video.frame import MAX_SIDE
from .frame import KeypointFrame, boxes_around, check_crowd, is_3d

log = logging.getLogger(__name__)

MAX_BYTES = 2**30
# Those of NTU RGB+D, on which the published skeleton models were trained.
_DEFAULT_FPS, _DEFAULT_HW = 30.0, (1080, 1920)
_NAMES = ("keypoints", "time_s", "fps", "image_hw")


class ArrayReader:
    """A person's slot is their track. A joint with NaN in it is missing, as one of zeros is."""

    source, run = "", 1

    def __init__(self, path: Path) -> None:
        self._path = path
        self._arrays = _load(path)
        keypoints = self._arrays.pop("keypoints")
        if keypoints.ndim not in (3, 4) or keypoints.shape[-1] != 3:
            raise ActedgeError(
                f"{path}: keypoints has the shape {keypoints.shape}, "
                "not (frames, joints, 3) or (frames, people, joints, 3)."
            )
        if not len(keypoints):
            raise ActedgeError(f"{path} has no frames.")
        keypoints = keypoints.astype(np.float32, copy=False)
        keypoints[~np.isfinite(keypoints).all(axis=-1)] = 0
        self._keypoints = keypoints if keypoints.ndim == 4 else keypoints[:, None]
        self.frame_count, _, self.joint_count, _ = self._keypoints.shape
        counts = self._keypoints.any(axis=(2, 3)).sum(axis=1)
        check_crowd(f"{path}, frame {counts.argmax()}", int(counts.max()))
        self._times_s = self._read_times()
        self._size_hw = self._read_size()

    def __iter__(self) -> Iterator[KeypointFrame]:
        for index, slots in enumerate(self._keypoints):
            tracks = np.flatnonzero(slots.any(axis=(1, 2))).astype(np.int64)
            keypoints, scores = slots[tracks], np.ones(len(tracks), np.float32)
            time_s, boxes = float(self._times_s[index]), boxes_around(keypoints)
            yield KeypointFrame(index, time_s, self._size_hw, tracks, boxes, scores, keypoints)

    def _read_times(self) -> NDArray[Any]:
        if "time_s" in self._arrays:
            times = self._arrays["time_s"].astype(np.float64)
            if not (
                times.shape == (self.frame_count,)
                and np.isfinite(times).all()
                and (np.diff(times) > 0).all()
            ):
                raise ActedgeError(
                    f"{self._path}: time_s must be {self.frame_count} rising numbers, one a frame."
                )
            return times
        if "fps" not in self._arrays:
            log.warning("%s has neither fps nor time_s: taking %g fps.", self._path, _DEFAULT_FPS)
        fps = np.ravel(self._arrays.get("fps", _DEFAULT_FPS))
        if fps.size != 1 or not 0 < fps[0] < np.inf:
            raise ActedgeError(f"{self._path}: fps must be one number above 0.")
        return np.arange(self.frame_count) / float(fps[0])

    def _read_size(self) -> tuple[int, int]:
        if "image_hw" not in self._arrays and not is_3d(self.joint_count):
            log.warning("%s has no image_hw: taking %s.", self._path, _DEFAULT_HW)
        size = np.ravel(self._arrays.get("image_hw", _DEFAULT_HW))
        if size.size != 2 or not ((size >= 1) & (size <= MAX_SIDE)).all():
            raise ActedgeError(f"{self._path}: image_hw must be height and width, 1 to {MAX_SIDE}.")
        return int(size[0]), int(size[1])


def _load(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.filelist}
            if "keypoints" not in members:
                raise ActedgeError(f"{path} has no array named keypoints, only {list(members)}.")
            arrays = {}
            for name in filter(members.__contains__, _NAMES):
                if members[name].file_size > MAX_BYTES:
                    raise ActedgeError(f"{path}: {name} is over the limit of 1 GiB. Split it.")
                with archive.open(members[name]) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
                if arrays[name].dtype.kind not in "fiu":
                    raise ActedgeError(f"{path}: {name} holds {arrays[name].dtype}, not numbers.")
            return arrays
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise ActedgeError(f"{path} is not an .npz archive of plain arrays: {error}.") from error
