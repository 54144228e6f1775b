"""The starter's labels, and real clips with model-labelled boxes and joints.

The clips are chiefly of GMDCSA24 (Alam et al., 2024).
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...common.errors import ActedgeError
from ...runtime import Pipeline
from ...runtime.results import Floats, Image, Ints
from ...runtime.video import VideoFile
from ...scenes import LABELS
from ..tasks.detector.losses import NO_LABEL

STAND, SIT = LABELS.index("stand"), LABELS.index("sit")

FALL = LABELS.index("fall")
"""Going down, or only just landed."""

FALLEN = len(LABELS)
"""Lying in a generated scene, where nobody lies down for any other reason."""

LYING = len(LABELS) + 1
"""Lying or getting up anywhere else. By itself it is no fall: most people who lie are resting."""

UP = len(LABELS) + 2
"""Not falling, and otherwise unknown."""

_ONE_HOT = np.eye(len(LABELS), dtype=np.float32)
ACTIONS = np.vstack(
    [
        _ONE_HOT,
        _ONE_HOT[FALL],
        np.zeros_like(_ONE_HOT[0]),
        (1 - _ONE_HOT[FALL]) * NO_LABEL,
        np.full_like(_ONE_HOT[0], NO_LABEL),
    ]
)
"""The detector's targets for each label. NO_LABEL indexes the last row."""


TRAINING_SUBJECTS = (1, 2, 3)
"""Subject 4 is kept for testing."""

_WIDTH = 320
_SURE_BOX = 0.7
_SURE_JOINT = 0.3
# The labeller doubts most boxes of people lying down. This many joints found in one vouch for it.
_VOUCHING_JOINTS = 7
# Where segments overlap, the later entry wins. Exercise mixes several of our labels.
_ACTIONS = {"standing": STAND, "walking": LABELS.index("walk"), "sitting": SIT, "exercising": UP}
# A fall counts between these shares of the way that the top of the box drops, and a little after.
_FALLING, _LANDED = 0.45, 0.8
_LANDING_S = 0.5
_TORSO = ((0, 5), (0, 6), (5, 6), (5, 11), (6, 12), (11, 12), (5, 12), (6, 11))
_LIMBS = ((5, 7), (6, 8), (7, 9), (8, 10), (11, 13), (12, 14), (13, 15), (14, 16))


@dataclass(frozen=True)
class LabelledFrames:
    """Arrays are [frames, people, ...]. Someone out of view has an empty box."""

    frames: Image
    boxes_xyxy: Floats
    keypoints: Floats
    """x, y and whether the joint is known."""
    labels: Ints
    trusted: NDArray[np.bool_]
    """[frames]: whether everyone's box can be believed."""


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


def load_bystanders(path: Path, labeller: Pipeline, rate_hz: float) -> LabelledFrames:
    """A video in which nobody falls, with the people that `labeller` finds."""
    results = list(labeller.run(path))
    rows, frames, scale = _at_ticks(path, np.array([r.time_s for r in results]), rate_hz)
    seen = [results[row].people for row in rows]
    tracks = np.unique(np.concatenate([people.tracks for people in seen]))
    boxes = np.zeros((len(rows), len(tracks), 4), np.float32)
    keypoints = np.zeros((len(rows), len(tracks), 17, 3), np.float32)
    for tick, people in enumerate(seen):
        columns = np.searchsorted(tracks, people.tracks)
        boxes[tick, columns] = people.boxes_xyxy * scale
        keypoints[tick, columns] = people.keypoints * (scale, scale, 1)
    keypoints[..., 2] = keypoints[..., 2] > _SURE_JOINT
    return LabelledFrames(
        frames, boxes, keypoints, np.full(boxes.shape[:2], UP), np.ones(len(rows), bool)
    )


def label_ticks(segments: list[dict[str, Any]], times_s: NDArray[Any], tops: Floats) -> Ints:
    """`tops` are the rows of the boxes' upper edges, which say when in its segment a fall is."""
    labels = np.full(len(times_s), UP, np.int64)
    for name, label in _ACTIONS.items():
        for segment in (segment for segment in segments if segment["label"] == name):
            labels[(times_s >= segment["start_s"]) & (times_s <= segment["end_s"])] = label
    # Nobody in these clips gets up again.
    for start_s in (segment["start_s"] for segment in segments if segment["label"] == "falling"):
        after = times_s >= start_s
        drop = np.maximum.accumulate(tops[after]) - tops[after][0]
        share = drop / (np.percentile(tops[after], 80) - tops[after][0])
        landed = times_s[after] > times_s[after][np.argmax(share >= _LANDED)] + _LANDING_S
        labels[after] = np.select([landed, share > _FALLING], [LYING, FALL], NO_LABEL)
    return labels


def _at_ticks(path: Path, times_s: NDArray[Any], rate_hz: float) -> tuple[Ints, Image, float]:
    """The frames nearest to each tick: their numbers, small copies, and the scale of those."""
    rows = np.abs(times_s - np.arange(0, times_s[-1], 1 / rate_hz)[:, None]).argmin(axis=1)
    images = [frame.image for frame in VideoFile(path)]
    if len(images) != len(times_s):
        raise ActedgeError(f"{path} has {len(images)} frames, but labels for {len(times_s)}.")
    scale = _WIDTH / images[0].shape[1]
    frames = [
        cv2.resize(images[row], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        for row in rows
    ]
    return rows, np.stack(frames), scale


def _load_clip(path: Path, segments: list[dict[str, Any]], people: Any, rate_hz: float) -> RealClip:
    times_s = people[f"{path.stem}/time_s"]
    rows, frames, scale = _at_ticks(path, times_s, rate_hz)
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
    labels = label_ticks(segments, times_s[rows], boxes[:, 1])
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
