"""A figure's skeleton: joint angles in, points in space out.

Lengths are in body heights. Seen from the camera, x runs right, y up and z towards the viewer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# A posture is a vector, so that two postures blend by interpolation. Angles are in radians.
PITCH, ROLL, LEAN, NOD, LIFT = range(5)
# Limb entries are (left, right) pairs. A swing is forwards and a spread is outwards, both measured
# from hanging straight down.
THIGH_SWING, THIGH_SPREAD, SHIN_SWING, SHIN_SPREAD = (slice(i, i + 2) for i in range(5, 13, 2))
ARM_SWING, ARM_SPREAD, FOREARM_SWING, FOREARM_SPREAD = (slice(i, i + 2) for i in range(13, 21, 2))
POSTURE_SIZE = 21

# Points 0 to 16 are COCO's keypoints, and a left one is followed by its right one.
NOSE, EYE, EAR, SHOULDER, ELBOW, WRIST, HIP, KNEE, ANKLE = 0, 1, 3, 5, 7, 9, 11, 13, 15
KEYPOINTS = 17
TOE, HEAD, HAIR, NECK, PELVIS = 17, 19, 20, 21, 22
POINTS = 23

_SIDES = np.array([1.0, -1.0])
_SOLE = 0.03
# The nose, eyes, ears, head and hair, from the base of the neck.
_HEAD_POINTS = [NOSE, EYE, EYE + 1, EAR, EAR + 1, HEAD, HAIR]
_HEAD_SHAPE = np.array(
    [
        [0, 0.098, 0.054],
        [0.021, 0.116, 0.044],
        [-0.021, 0.116, 0.044],
        [0.048, 0.108, -0.002],
        [-0.048, 0.108, -0.002],
        [0, 0.102, 0.006],
        [0, 0.124, -0.01],
    ]
)


@dataclass(frozen=True)
class Build:
    """A body's proportions."""

    torso: float
    leg: float
    arm: float
    shoulders: float
    hips: float
    girth: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> Build:
        low, high = (0.28, 0.22, 0.15, 0.08, 0.045, 0.85), (0.32, 0.25, 0.17, 0.1, 0.058, 1.3)
        return cls(*rng.uniform(low, high).tolist())


def articulate(build: Build, posture: Floats, yaw: float) -> Floats:
    """The [POINTS, 3] body, with its pelvis above the origin and its lowest point on the floor."""
    swing, spread = posture[THIGH_SWING.start :].reshape(4, 2, 2).transpose(1, 0, 2)
    reach = np.cos(spread)
    thigh, shin, arm, forearm = np.stack(
        [np.sin(spread) * _SIDES, -reach * np.cos(swing), reach * np.sin(swing)], axis=-1
    )
    across = _SIDES[:, None] * (1.0, 0.0, 0.0)
    lean = posture[LEAN]
    neck = np.array([0.0, math.cos(lean), math.sin(lean)]) * build.torso

    points = np.zeros((POINTS, 3))
    points[NECK] = neck
    points[_HEAD_POINTS] = neck + _HEAD_SHAPE @ _turn(1, 2, lean + posture[NOD])
    points[SHOULDER : SHOULDER + 2] = shoulders = neck * 0.96 + across * build.shoulders
    points[ELBOW : ELBOW + 2] = elbows = shoulders + arm * build.arm
    points[WRIST : WRIST + 2] = elbows + forearm * build.arm * 0.92
    points[HIP : HIP + 2] = hips = across * build.hips
    points[KNEE : KNEE + 2] = knees = hips + thigh * build.leg
    points[ANKLE : ANKLE + 2] = ankles = knees + shin * build.leg
    points[TOE : TOE + 2] = ankles + across * 0.015 + (0.0, -0.012, 0.07)

    points = points @ (_turn(1, 2, posture[PITCH]) @ _turn(1, 0, posture[ROLL]) @ _turn(2, 0, yaw))
    points[:, 1] += posture[LIFT] + _SOLE - points[:, 1].min()
    return points


def _turn(source: int, target: int, angle: float) -> Floats:
    """The matrix that turns row vectors from one axis towards another."""
    matrix = np.eye(3)
    matrix[source, source] = matrix[target, target] = math.cos(angle)
    matrix[source, target] = math.sin(angle)
    matrix[target, source] = -math.sin(angle)
    return matrix
