"""Put 3-D NTU skeletons into the body-centred axes that 2s-AGCN was trained in.

Arrays are [N, people, frames, 25, 3] in metres, all zero where a person is missing.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...results import Floats, Ints

_SPINE_BASE, _SPINE_MIDDLE, _LEFT_SHOULDER, _RIGHT_SHOULDER = 0, 1, 4, 8
_X, _Z = np.eye(3)[[0, 2]]
_NEGLIGIBLE = 1e-6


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
