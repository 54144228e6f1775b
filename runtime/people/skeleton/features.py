"""Windows of keypoints in, the input of 2s-AGCN out, prepared as its training data was.

Where 3-D skeletons are aligned, arrays are [N, people, frames, 25, 3] in metres, all zero where a
person is missing.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...results import Floats, Ints
from .layouts import BONE_ORIGINS, JOINT_COUNTS, VISIBLE_SCORE, Layout, openpose18_from_coco17

Convention: TypeAlias = Literal["mmaction2", "paper", "centred"]
InputStream: TypeAlias = Literal["joint", "bone", "joint_motion", "bone_motion"]

_MMACTION2_TEST_SEED = 255

_SPINE_BASE, _SPINE_MIDDLE, _LEFT_SHOULDER, _RIGHT_SHOULDER = 0, 1, 4, 8
_X, _Z = np.eye(3)[[0, 2]]
_NEGLIGIBLE = 1e-6


def skeleton_batch(
    keypoints: ArrayLike,
    lengths: ArrayLike,
    frame_hw: ArrayLike,
    *,
    convention: Convention,
    layout: Layout,
    streams: Sequence[InputStream],
    frames: int,
) -> Floats:
    """[N, people, L, joints, 3] to float32 [N, streams, people, frames, joints of `layout`, 3].

    Row n holds `lengths[n]` frames, oldest first, as pixel x, y and score (x, y, z in metres for
    ntu25), with zeros where a person is missing. What lies beyond that length is ignored.
    `frame_hw` is one (height, width), or one for each row. COCO-17 is converted for openpose18.

    "mmaction2" scales by the whole frame, and loops or samples the window to `frames`. "centred"
    does the same around the window's visible joints, so that place and size do not matter.
    "paper" pads the window to `frames`, or keeps its latest ones.
    """
    joints = np.asarray(keypoints, np.float32)
    counts = np.asarray(lengths, np.int64)
    if layout == "openpose18" and joints.shape[3:] == (17, 3):
        joints = openpose18_from_coco17(joints)
    if joints.shape[3:] != (JOINT_COUNTS[layout], 3):
        raise ValueError(
            f"{layout} takes [N, people, frames, {JOINT_COUNTS[layout]}, 3], not {joints.shape}"
        )
    listed = counts.tolist()
    if counts.shape != joints.shape[:1] or not all(0 < n <= joints.shape[2] for n in listed):
        raise ValueError(f"each of the {len(joints)} rows needs a length in 1..{joints.shape[2]}")
    if convention == "centred" and layout == "ntu25":
        raise ValueError("the centred convention is for 2-D keypoints, and ntu25 is 3-D")
    if not len(joints):
        return np.empty((0, len(streams), joints.shape[1], frames, *joints.shape[3:]), np.float32)

    # From here on, x, y and score are whole planes: NumPy is slow along an axis of three.
    planes = joints[:, :, : max(listed)].transpose(4, 0, 1, 2, 3).copy()
    if min(listed) < planes.shape[3]:
        beyond = np.arange(planes.shape[3]) >= counts[:, None]
        np.copyto(planes, 0, where=beyond[:, None, :, None])
    height, width = np.asarray(frame_hw, np.float32).T.reshape(2, -1, 1, 1, 1)

    if convention == "paper":
        planes = _as_paper(_latest(planes, counts, frames), height, width, layout)
        counts = np.full_like(counts, frames)
        picks = np.broadcast_to(np.arange(frames), (len(counts), frames))
    else:
        if layout == "ntu25":
            aligned, counts = align_as_mmaction2(np.moveaxis(planes, 0, -1))
            planes, counts = np.moveaxis(aligned, -1, 0), np.maximum(counts, 1)
        elif convention == "centred":
            _centre(planes)
        else:
            planes[0] = planes[0] * (2 / width) - 1
            planes[1] = planes[1] * (2 / height) - 1
        picks = np.array([clip_indices(count, frames)[0] for count in counts.tolist()])

    # The paper's code subtracts scores as if they were coordinates; MMAction2 averages them.
    mean_scores = convention != "paper" and layout != "ntu25"
    derived = [_stream(planes, counts, stream, layout, mean_scores) for stream in streams]
    return _pick_frames(derived, picks)


@lru_cache(maxsize=1024)
def clip_indices(length: int, frames: int, clips: int = 1) -> Ints:
    """MMAction2's test-time choice of frames, [clips, frames]. A short sequence loops."""
    random = np.random.RandomState(_MMACTION2_TEST_SEED)
    steps = np.arange(frames)
    indices = np.empty((clips, frames), np.int64)
    for clip in range(clips):
        if length < frames:
            start = clip if length < clips else clip * length // clips
            indices[clip] = (start + steps) % length
        elif length < 2 * frames:
            skipped = np.sort(random.choice(frames + 1, length - frames, replace=False))
            indices[clip] = steps + np.searchsorted(skipped, steps, side="right")
        else:
            edges = np.arange(frames + 1) * length // frames
            indices[clip] = edges[:-1] + random.randint(np.diff(edges))
    indices.flags.writeable = False  # Every caller shares the cached array.
    return indices


def _centre(planes: Floats) -> None:
    visible = planes[2] >= VISIBLE_SCORE
    xy = planes[:2]
    seen, axes = np.where(visible, xy, np.nan), (2, 3, 4)
    low, high = np.fmin.reduce(seen, axes, keepdims=True), np.fmax.reduce(seen, axes, keepdims=True)
    half_side = np.maximum(np.maximum(*(high - low)) / 2, 1e-6)
    planes[:2] = np.where(visible, (xy - (low + high) / 2) / half_side, 0)
    planes[2] = visible


def _latest(planes: Floats, counts: Ints, frames: int) -> Floats:
    """The last `frames` frames of each row, followed by zeros where it has fewer."""
    kept = np.zeros((*planes.shape[:3], frames, planes.shape[4]), np.float32)
    for row, count in enumerate(counts.tolist()):
        kept[:, row, :, :count] = planes[:, row, :, max(count - frames, 0) : count]
    return kept


def _as_paper(planes: Floats, height: Floats, width: Floats, layout: Layout) -> Floats:
    if layout == "ntu25":
        return np.moveaxis(align_as_paper(np.moveaxis(planes, 0, -1)), -1, 0)
    found = planes[2] != 0
    planes[0] = (planes[0] / width - 0.5) * found
    planes[1] = (0.5 - planes[1] / height) * found
    if planes.shape[2] == 1:
        return planes
    surest_first = np.argsort(-planes[2].sum(axis=-1), axis=1, kind="stable")
    return np.take_along_axis(planes, surest_first[None, ..., None], axis=2)


def _stream(
    planes: Floats, counts: Ints, stream: InputStream, layout: Layout, mean_scores: bool
) -> Floats:
    if stream in ("bone", "bone_motion"):
        planes = _difference(planes, planes.take(BONE_ORIGINS[layout], axis=-1), mean_scores)
    if stream in ("joint_motion", "bone_motion"):
        planes = _difference(np.roll(planes, -1, axis=3), planes, mean_scores)
        planes[:, np.arange(len(counts)), :, counts - 1] = 0
    return planes


def _difference(end: Floats, start: Floats, mean_scores: bool) -> Floats:
    difference = end - start
    if mean_scores:
        difference[2] = (end[2] + start[2]) / 2
    return difference


def _pick_frames(streams: list[Floats], picks: NDArray[Any]) -> Floats:
    _, rows, people, length, joints = streams[0].shape
    flat_picks = np.arange(rows * people).reshape(rows, people, 1) * length + picks[:, None]
    batch = np.empty((rows, len(streams), people, picks.shape[1], joints, 3), np.float32)
    for index, planes in enumerate(streams):
        batch[:, index] = planes.reshape(3, -1, joints).take(flat_picks, 1).transpose(1, 2, 3, 4, 0)
    return batch


def align_as_mmaction2(joints: Floats) -> tuple[Floats, Ints]:
    """Keep the frames of the person seen most, centred on where they start. Also gives lengths."""
    joints = _people_by(_seen(joints).sum(axis=2), joints)
    seen = _seen(joints)[:, 0]
    joints = np.take_along_axis(joints, _seen_first(seen)[:, None, :, None, None], axis=2)
    return _upright(_relative_to(joints[:, :1, :1], joints)), seen.sum(axis=1)


def align_as_paper(joints: Floats) -> Floats:
    """Loop each person to fill the frames, and centre every frame on the one who moves most."""
    joints = _people_by(_spread(joints), joints)
    seen = _seen(joints)
    steps = np.arange(joints.shape[2])
    order = np.where(seen[..., :1], steps, _seen_first(seen))
    ends = (np.take_along_axis(seen, order, axis=2) * steps).max(axis=2, keepdims=True) + 1
    order = np.take_along_axis(order, steps % ends, axis=2)
    joints = np.take_along_axis(joints, order[..., None, None], axis=2)
    return _upright(_relative_to(joints[:, :1], joints))


def _people_by(rank: NDArray[Any], joints: Floats) -> Floats:
    order = np.argsort(-rank, axis=1, kind="stable")
    return np.take_along_axis(joints, order[..., None, None, None], axis=1)


def _seen(joints: Floats) -> NDArray[Any]:
    """Whether each person is in each frame."""
    return np.asarray(joints.any(axis=(3, 4)))


def _seen_first(seen: NDArray[Any]) -> NDArray[Any]:
    return np.argsort(~seen, axis=-1, kind="stable")


def _spread(joints: Floats) -> NDArray[Any]:
    """std(x) + std(y) + std(z) of each person, over the frames that they are in."""
    count = np.maximum(_seen(joints).sum(axis=2) * joints.shape[3], 1)[..., None]
    mean = joints.sum(axis=(2, 3), dtype=np.float64) / count
    variance = np.square(joints, dtype=np.float64).sum(axis=(2, 3)) / count - mean**2
    spread: NDArray[Any] = np.sqrt(np.maximum(variance, 0)).sum(axis=-1)
    return spread


def _relative_to(main: Floats, joints: Floats) -> Floats:
    moved: Floats = (joints - main[..., [_SPINE_MIDDLE], :]) * joints.any(axis=-1, keepdims=True)
    return moved


def _upright(joints: Floats) -> Floats:
    """Turn the main person's first spine to +z, and then their shoulders to +x."""
    first = joints[:, 0, 0].astype(np.float64)
    spine = _shortest_rotation(first[:, _SPINE_MIDDLE] - first[:, _SPINE_BASE], _Z)
    across = np.einsum("nij,nj->ni", spine, first[:, _RIGHT_SHOULDER] - first[:, _LEFT_SHOULDER])
    rotation = (_shortest_rotation(across, _X) @ spine).astype(np.float32)
    turned: Floats = joints @ rotation.transpose(0, 2, 1)[:, None, None]
    return turned


def _shortest_rotation(vectors: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
    """Rodrigues' formula, [N, 3] to [N, 3, 3]. As upstream, no turn where there is no axis."""
    axis = np.cross(vectors, target)
    length = np.linalg.norm(axis, axis=1)
    angle = np.where(length < _NEGLIGIBLE, 0, np.arctan2(length, vectors @ target))[:, None, None]
    cross = np.cross(np.eye(3), (axis / np.maximum(length, _NEGLIGIBLE)[:, None])[:, None])
    rotation: NDArray[Any] = np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    return rotation
