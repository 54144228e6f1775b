"""The real clips of GMDCSA24 (Alam et al., 2024), with model-labelled boxes and joints."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...runtime.errors import ActedgeError
from ...runtime.results import Floats, Image, Ints
from ...runtime.video import VideoFile
from ...scenes import LABELS
from ..losses import NO_LABEL

TRAINING_SUBJECTS = (1, 2, 3)
"""Subject 4 is kept for testing."""

_WIDTH = 320
_SURE_BOX = 0.7
_SURE_JOINT = 0.3
# The labeller doubts most boxes of people lying down. This many joints found in one vouch for it.
_VOUCHING_JOINTS = 7
# Where segments overlap, the later entry wins. Exercise mixes several of our labels.
_ACTIONS = {
    "standing": LABELS.index("stand"),
    "walking": LABELS.index("walk"),
    "sitting": LABELS.index("sit"),
    "exercising": NO_LABEL,
    "falling": LABELS.index("fall"),
}
# A fall's segment starts before anything can be seen of it.
_FALL_ONSET_S = 0.6
_TORSO = ((0, 5), (0, 6), (5, 6), (5, 11), (6, 12), (11, 12), (5, 12), (6, 11))
_LIMBS = ((5, 7), (6, 8), (7, 9), (8, 10), (11, 13), (12, 14), (13, 15), (14, 16))


@dataclass(frozen=True)
class RealClip:
    """One person before a fixed camera, with one row a tick."""

    frames: Image
    boxes_xyxy: Floats
    keypoints: Floats
    """[ticks, 17, 3]: x, y and whether the joint is known."""
    labels: Ints
    trusted: NDArray[np.bool_]
    """Where the box can be believed. Elsewhere the person is still there, but not located."""
    mattes: Image
    """[ticks, height, width]: 255 on the person."""
    room: Image
    """The view without the person."""


def load_footage(folder: Path, rate_hz: float) -> list[RealClip]:
    """The training subjects' clips, from videos beside `segments.json` and `people.npz`."""
    for name in ("segments.json", "people.npz"):
        if not (folder / name).is_file():
            raise ActedgeError(f"{folder} is not the labelled GMDCSA24 footage: it has no {name}.")
    videos = json.loads((folder / "segments.json").read_text(encoding="utf-8-sig"))["videos"]
    with np.load(folder / "people.npz") as people:
        return [
            _load_clip(folder / video["file"], video["segments"], people, rate_hz)
            for video in videos
            if video["subject"] in TRAINING_SUBJECTS
        ]


def label_ticks(segments: list[dict[str, Any]], times_s: NDArray[Any]) -> Ints:
    labels = np.full(len(times_s), NO_LABEL, np.int64)
    for name, label in _ACTIONS.items():
        for segment in (segment for segment in segments if segment["label"] == name):
            during = (times_s >= segment["start_s"]) & (times_s <= segment["end_s"])
            labels[during] = label
            if name == "falling":
                labels[during & (times_s < segment["start_s"] + _FALL_ONSET_S)] = NO_LABEL
    return labels


def _load_clip(path: Path, segments: list[dict[str, Any]], people: Any, rate_hz: float) -> RealClip:
    times_s = people[f"{path.stem}/time_s"]
    rows = np.abs(times_s - np.arange(0, times_s[-1], 1 / rate_hz)[:, None]).argmin(axis=1)
    images = [frame.image for frame in VideoFile(path)]
    if len(images) != len(times_s):
        raise ActedgeError(f"{path} has {len(images)} frames, but labels for {len(times_s)}.")
    scale = _WIDTH / images[0].shape[1]
    frames = np.stack(
        [
            cv2.resize(images[r], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            for r in rows
        ]
    )
    boxes = (people[f"{path.stem}/box_xyxy"][rows] * scale).astype(np.float32)
    boxes = boxes.clip(0, np.array(frames.shape[2:0:-1] * 2, np.float32))
    keypoints = people[f"{path.stem}/keypoints"][rows].astype(np.float32)
    keypoints[..., :2] *= scale
    keypoints[..., 2] = keypoints[..., 2] > _SURE_JOINT
    joints = keypoints[..., 2].sum(axis=1)
    sure = people[f"{path.stem}/box_score"][rows] > _SURE_BOX
    trusted = (sure & (joints > 2)) | (joints >= _VOUCHING_JOINTS)

    room = _empty_room(frames[trusted], boxes[trusted])
    mattes = np.stack([_matte(*tick, room) for tick in zip(frames, boxes, keypoints, strict=True)])
    labels = label_ticks(segments, times_s[rows])
    return RealClip(frames, boxes, keypoints, labels, trusted, mattes, room)


def _empty_room(frames: Image, boxes: Floats) -> Image:
    """The mean of the pixels well outside the boxes, inpainted where the person never left."""
    total, count = np.zeros(frames.shape[1:], np.float32), np.zeros(frames.shape[1:3], np.float32)
    for frame, box in zip(frames, boxes, strict=True):
        left, top, right, bottom = np.maximum(box + np.array([-10, -8, 10, 8]), 0).astype(int)
        clear = np.ones_like(count)
        clear[top:bottom, left:right] = 0
        total += frame * clear[..., None]
        count += clear
    room = (total / np.maximum(count, 1)[..., None]).astype(np.uint8)
    hidden = (count < 0.15 * len(frames)).astype(np.uint8)
    return np.asarray(cv2.inpaint(room, hidden, 3, cv2.INPAINT_TELEA), np.uint8)


def _matte(frame: Image, box: Floats, keypoints: Floats, room: Image) -> Image:
    """GrabCut, started from the skeleton and from what differs from the empty room."""
    left, top, right, bottom = box.round().astype(int)
    mask = np.full(frame.shape[:2], cv2.GC_BGD, np.uint8)
    changed = cv2.absdiff(frame, room)[top:bottom, left:right].max(axis=2) > 40
    mask[top:bottom, left:right] = np.where(changed, cv2.GC_PR_FGD, cv2.GC_PR_BGD)
    points = keypoints[:, :2].round().astype(int).tolist()
    for a, b in _TORSO + _LIMBS:
        if keypoints[a, 2] and keypoints[b, 2]:
            cv2.line(mask, points[a], points[b], [cv2.GC_FGD], 2)
    near = np.s_[max(top - 8, 0) : bottom + 8, max(left - 8, 0) : right + 8]
    cut = mask[near].copy()
    # The two foreground marks are the odd ones. GrabCut needs some pixels of each kind.
    if 20 < np.count_nonzero(cut & 1) < cut.size - 20:
        cv2.setRNGSeed(0)
        models = np.zeros((1, 65)), np.zeros((1, 65))
        cv2.grabCut(frame[near].copy(), cut, (0, 0, 0, 0), *models, 1, cv2.GC_INIT_WITH_MASK)
    matte = np.zeros_like(mask)
    matte[near] = (cut & 1) * 255
    return np.asarray(cv2.GaussianBlur(matte, (3, 3), 0), np.uint8)
