"""The six actions, each as a posture that changes with time."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .body import (
    ARM_SPREAD,
    ARM_SWING,
    FOREARM_SPREAD,
    FOREARM_SWING,
    LEAN,
    LIFT,
    NOD,
    PITCH,
    POSTURE_SIZE,
    ROLL,
    SHIN_SPREAD,
    SHIN_SWING,
    THIGH_SPREAD,
    THIGH_SWING,
    Floats,
)

LABELS = ("walk", "stand", "sit", "wave", "jump", "fall")
WALK, STAND, SIT, WAVE, JUMP, FALL = range(len(LABELS))

Motion = Callable[[float], Floats]
"""Seconds since the action began, to a posture."""

_OPPOSED = np.array([1.0, -1.0])


def walk(rng: np.random.Generator, speed: float) -> Motion:
    """A gait whose stride suits `speed`, in body heights a second."""
    rest, phase = _at_ease(rng), rng.uniform(0, math.tau)
    stride = 0.24 + 0.32 * speed
    rate = math.tau * speed / (1.9 * math.sin(stride))
    arm_swing = rng.uniform(0.3, 1.1) * stride

    def motion(time_s: float) -> Floats:
        posture, angle = rest.copy(), phase + rate * time_s
        forward = math.sin(angle) * _OPPOSED
        posture[THIGH_SWING] = 0.08 + stride * forward
        bend = 0.12 + 0.85 * np.maximum(math.cos(angle + 0.5) * _OPPOSED, 0) ** 2
        posture[SHIN_SWING] = posture[THIGH_SWING] - bend
        posture[ARM_SWING] -= arm_swing * forward
        posture[FOREARM_SWING] -= 1.2 * arm_swing * forward
        return posture

    return motion


def stand(rng: np.random.Generator) -> Motion:
    return _swaying(rng, _at_ease(rng))


def sit(rng: np.random.Generator, on_floor: bool) -> Motion:
    posture = _at_ease(rng)
    posture[LEAN] = rng.uniform(-0.12, 0.4)
    posture[THIGH_SPREAD] = rng.uniform(0.08, 0.4)
    if on_floor:
        raised = rng.uniform(0.1, 0.8)
        posture[THIGH_SWING], posture[SHIN_SWING] = math.pi / 2 + raised, math.pi / 2 - raised
    else:
        posture[THIGH_SWING], posture[SHIN_SWING] = 1.5, rng.uniform(-0.3, 0.3, 2)
    posture[ARM_SWING] = rng.uniform(0.05, 0.5, 2)
    posture[FOREARM_SWING] = rng.uniform(0.9, 1.8, 2)
    return _swaying(rng, posture)


def wave(rng: np.random.Generator) -> Motion:
    body = stand(rng)
    raised = np.array(
        [(True, False), (False, True), (True, True)][rng.choice(3, p=(0.4, 0.4, 0.2))]
    )
    height, rate = rng.uniform(1.5, 2.4), math.tau * rng.uniform(1.2, 2.0)
    sweep = rng.uniform(0.35, 0.6)

    def motion(time_s: float) -> Floats:
        posture, swing = body(time_s), math.sin(rate * time_s)
        posture[ARM_SWING][raised] = posture[FOREARM_SWING][raised] = -0.15
        posture[ARM_SPREAD][raised] = height + 0.15 * swing
        posture[FOREARM_SPREAD][raised] = 2.85 + sweep * swing
        return posture

    return motion


def jump(rng: np.random.Generator) -> Motion:
    rest = _at_ease(rng)
    period_s, height = rng.uniform(0.65, 0.9), rng.uniform(0.12, 0.2)
    depth, fling = rng.uniform(0.5, 0.85), rng.uniform(0.2, 1.1)

    def motion(time_s: float) -> Floats:
        # Half of each period is flight, and the other half the crouch that lands and takes off.
        posture, cycle = rest.copy(), (time_s / period_s + 0.75) % 1
        flight = max(16 * cycle * (0.5 - cycle), 0)
        crouch = depth * max(-math.sin(math.tau * cycle), 0)
        posture[LIFT] = height * flight
        posture[LEAN] += 0.55 * crouch
        posture[THIGH_SWING] += crouch + 0.2 * flight
        posture[SHIN_SWING] -= 0.9 * crouch + 0.35 * flight
        posture[ARM_SWING] += 0.5 * flight - 0.6 * crouch
        posture[ARM_SPREAD] += fling * flight
        posture[FOREARM_SPREAD] += fling * flight
        return posture

    return motion


def fall(rng: np.random.Generator, direction: float) -> Motion:
    """Lying on the floor, head towards `direction`: 0 is forwards, pi/2 to the figure's left.

    The blend from the action before it makes the fall itself.
    """
    posture = np.zeros(POSTURE_SIZE)
    if abs(math.cos(direction)) > 0.5:
        sign = math.copysign(1, math.cos(direction))
        posture[PITCH] = sign * rng.uniform(1.5, 1.6)
        knees = rng.uniform(0, 0.8, 2) * (rng.random(2) < 0.6)
        posture[THIGH_SWING], posture[SHIN_SWING] = knees * (sign < 0), -knees
        posture[THIGH_SPREAD] = posture[SHIN_SPREAD] = rng.uniform(0, 0.3, 2)
        posture[ARM_SPREAD] = rng.uniform(0.1, 2.2, 2)
        posture[FOREARM_SPREAD] = posture[ARM_SPREAD] + rng.uniform(-0.3, 1.0, 2)
    else:
        posture[ROLL] = math.copysign(rng.uniform(1.42, 1.52), math.sin(direction))
        posture[THIGH_SWING] = rng.uniform(0, 0.9, 2)
        posture[SHIN_SWING] = rng.uniform(-0.7, 0, 2)
        posture[ARM_SWING] = rng.uniform(0.2, 1.6, 2)
        posture[FOREARM_SWING] = posture[ARM_SWING] + rng.uniform(0, 1.2, 2)
    posture[NOD] = rng.uniform(-0.2, 0.2)
    return _swaying(rng, posture)


def _at_ease(rng: np.random.Generator) -> Floats:
    posture = np.zeros(POSTURE_SIZE)
    posture[LEAN], posture[NOD] = rng.uniform((-0.04, -0.1), (0.12, 0.3))
    posture[THIGH_SPREAD] = posture[SHIN_SPREAD] = rng.uniform(0, 0.09)
    posture[THIGH_SWING] = rng.uniform(-0.04, 0.1, 2)
    posture[ARM_SWING] = rng.uniform(-0.15, 0.15, 2)
    posture[ARM_SPREAD] = rng.uniform(0.08, 0.25, 2)
    posture[FOREARM_SWING] = np.where(rng.random(2) < 0.2, rng.uniform(0.8, 1.8), 0.25)
    posture[FOREARM_SPREAD] = rng.uniform(-0.15, 0.15, 2)
    return posture


def _swaying(rng: np.random.Generator, rest: Floats) -> Motion:
    """Nobody holds perfectly still."""
    rate, phase = rng.uniform(0.6, 2.0, POSTURE_SIZE), rng.uniform(0, math.tau, POSTURE_SIZE)
    reach = np.zeros(POSTURE_SIZE)
    reach[LEAN], reach[NOD], reach[ARM_SWING.start :] = 0.02, 0.08, 0.05
    return lambda time_s: rest + reach * np.sin(phase + rate * time_s)
