"""What each figure does, where and when."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from . import motion
from .body import PITCH, ROLL, SHIN_SWING, THIGH_SWING, Floats
from .motion import FALL, JUMP, LABELS, SIT, STAND, WALK, WAVE, Motion

_ACT_S = (2.0, 3.6)
_SHORTEST_LAST_ACT_S = 1.5
_CHANGE_S = {SIT: 0.7, FALL: 0.9}
_QUICK_CHANGE_S = 0.35
_ODDS = np.array([2.4, 1.0, 1.0, 1.0, 1.0, 1.0])
_HALF_WIDTH = {SIT: 0.27, FALL: 0.55}
_UPRIGHT_HALF_WIDTH = 0.17
_PROPOSALS = 10


@dataclass(frozen=True)
class Act:
    """One action. Places are (x, z) on the floor, in body heights."""

    label: int
    start_s: float
    end_s: float
    motion: Motion
    yaw: float
    origin: Floats
    destination: Floats
    on_stool: bool = False

    def place(self, time_s: float) -> Floats:
        progress = min(max((time_s - self.start_s) / (self.end_s - self.start_s), 0.0), 1.0)
        return self.origin + (self.destination - self.origin) * progress


class Script:
    """A figure's acts, back to back. Neighbours blend, and the label changes half-way."""

    def __init__(self, acts: list[Act]) -> None:
        self.acts = acts
        self._starts = [act.start_s for act in acts]

    def act_at(self, time_s: float) -> Act:
        return self.acts[self._index(time_s)]

    def acts_during(self, start_s: float, end_s: float) -> list[Act]:
        return self.acts[self._index(start_s) : self._index(end_s) + 1]

    def state(self, time_s: float) -> tuple[Floats, float, Floats]:
        """The posture, yaw and place."""
        index = self._index(time_s)
        for later in range(max(index, 1), min(index + 2, len(self.acts))):
            before, after = self.acts[later - 1], self.acts[later]
            change_s = max(_CHANGE_S.get(act.label, _QUICK_CHANGE_S) for act in (before, after))
            progress = (time_s - after.start_s) / change_s + 0.5
            if 0 < progress < 1:
                return _blend(before, after, time_s, progress)
        act = self.acts[index]
        return act.motion(time_s - act.start_s), act.yaw, act.place(time_s)

    def _index(self, time_s: float) -> int:
        return max(bisect_right(self._starts, time_s) - 1, 0)


def write_script(
    rng: np.random.Generator, duration_s: float, bounds: Floats, others: list[Script]
) -> Script:
    """Random acts within `bounds` of the floor's centre.

    Figures walk across each other freely, but avoid coming to rest in front of one another: a
    figure hidden for a whole act would have a label that nothing in the video shows.
    """
    acts: list[Act] = []
    start_s = 0.0
    while start_s < duration_s:
        end_s = start_s + rng.uniform(*_ACT_S)
        if duration_s - end_s < _SHORTEST_LAST_ACT_S:
            end_s = duration_s
        resting = [
            act
            for other in others
            for act in other.acts_during(start_s, end_s)
            if act.label != WALK
        ]
        proposals = []
        for _ in range(_PROPOSALS):
            act = _propose(rng, start_s, end_s, bounds, acts[-1] if acts else None)
            proposals.append((_crowding(act, resting), act))
            if proposals[-1][0] == 0:
                break
        acts.append(min(proposals, key=lambda proposal: proposal[0])[1])
        start_s = end_s
    return Script(acts)


def _propose(
    rng: np.random.Generator, start_s: float, end_s: float, bounds: Floats, previous: Act | None
) -> Act:
    odds = _ODDS.copy()
    if previous is not None:
        odds[previous.label] = 0
    label = int(rng.choice(len(LABELS), p=odds / odds.sum()))
    place = previous.destination if previous else rng.uniform(-bounds, bounds)
    side = rng.choice((-1.0, 1.0))
    destination, on_stool = place, False
    if label == WALK:
        distance = rng.uniform(0.35, 0.7) * (end_s - start_s)
        if abs(place[0] + side * distance) > bounds[0]:
            side = -math.copysign(1, place[0])
        x = np.clip(place[0] + side * distance, -bounds[0], bounds[0])
        destination = np.array([x, rng.uniform(-bounds[1], bounds[1])])
        yaw = math.atan2(*(destination - place))
        moves = motion.walk(rng, math.dist(place, destination) / (end_s - start_s))
    elif label == FALL:
        # Whichever way the figure falls, it lands roughly across the view.
        direction = rng.choice((0.0, math.pi, math.pi / 2, -math.pi / 2), p=(0.3, 0.4, 0.15, 0.15))
        yaw = side * math.pi / 2 + rng.uniform(-0.7, 0.7) - direction
        moves = motion.fall(rng, direction)
    elif label == SIT:
        on_stool = rng.random() < 0.75
        yaw, moves = side * rng.uniform(0.3, 1.7), motion.sit(rng, on_floor=not on_stool)
    else:
        widest, make = {
            STAND: (2.6, motion.stand),
            WAVE: (0.8, motion.wave),
            JUMP: (1.6, motion.jump),
        }[label]
        yaw, moves = side * rng.uniform(0, widest), make(rng)
    return Act(label, start_s, end_s, moves, yaw, place, destination, on_stool)


def _crowding(act: Act, resting: list[Act]) -> float:
    """How far, across the view, the end of `act` reaches into figures at rest."""
    reach = _HALF_WIDTH.get(act.label, _UPRIGHT_HALF_WIDTH)
    gaps = (
        abs(act.destination[0] - other.destination[0])
        - _HALF_WIDTH.get(other.label, _UPRIGHT_HALF_WIDTH)
        for other in resting
    )
    return float(sum(max(reach - gap, 0.0) for gap in gaps))


def _blend(before: Act, after: Act, time_s: float, progress: float) -> tuple[Floats, float, Floats]:
    weight = progress * progress * (3 - 2 * progress)
    first, second = (act.motion(time_s - act.start_s) for act in (before, after))
    posture = first + (second - first) * weight
    # The knees give as the body tips, so that it crumples instead of toppling like a plank.
    tip = abs(second[PITCH] - first[PITCH]) + abs(second[ROLL] - first[ROLL])
    buckle = 2.2 * tip * weight * (1 - weight)
    posture[THIGH_SWING] += buckle
    posture[SHIN_SWING] -= buckle
    yaw = before.yaw + math.remainder(after.yaw - before.yaw, math.tau) * weight
    return posture, yaw, (after if progress >= 0.5 else before).place(time_s)
