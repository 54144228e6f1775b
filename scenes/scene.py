"""A seeded scene that can be rendered, and asked for its exact labels, at any moment."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import cv2
import numpy as np
from numpy.typing import NDArray

from .backdrop import paint_backdrop
from .body import KEYPOINTS, PELVIS, Floats, articulate
from .figure import Figure
from .motion import LABELS
from .paint import SUBPIXEL_BITS, Image, fixed_point, random_colour
from .script import Script, write_script

MAX_PEOPLE = 32

# Scenes are laid out for this shape. Another moves the figures apart, but does not distort them.
_ASPECT = 16 / 9
_NEAREST_FEET = 0.93
_FLOOR_DEPTH = 0.5
_PERSPECTIVE = 0.24
_EDGE_MARGIN = 0.45
# A stool's seat and two legs, as rectangles in body heights from the middle of its base.
_STOOL = np.array(
    [
        [(left, top), (right, top), (right, bottom), (left, bottom)]
        for left, top, right, bottom in (
            (-0.095, -0.21, -0.075, 0),
            (0.075, -0.21, 0.095, 0),
            (-0.11, -0.235, 0.11, -0.2),
        )
    ]
)


@dataclass(frozen=True)
class Truth:
    """Everyone in the scene at one moment, in pixels. Hidden parts are included."""

    ids: NDArray[np.int64]
    boxes_xyxy: NDArray[np.float32]
    keypoints: NDArray[np.float32]
    """[people, 17, 2]: x and y of the COCO joints."""
    labels: NDArray[np.int64]
    """Indices into LABELS."""


@dataclass(frozen=True)
class TruthTube:
    """One person doing one action, from `start_frame` to `end_frame` included."""

    person: int
    label: str
    start_frame: int
    end_frame: int
    boxes_xyxy: NDArray[np.float32]


class Scene:
    """Figures that each do a sequence of actions. `people=None` draws 1 to 3 of them."""

    def __init__(
        self,
        seed: int,
        *,
        duration_s: float = 8.0,
        size_hw: tuple[int, int] = (360, 640),
        people: int | None = None,
    ) -> None:
        if people is not None and not 0 <= people <= MAX_PEOPLE:
            raise ValueError(f"A scene holds 0 to {MAX_PEOPLE} people, not {people}.")
        if not 0 < duration_s < math.inf:
            raise ValueError(f"A scene's duration must be positive, not {duration_s} s.")
        if min(size_hw) < 1:
            raise ValueError(f"A scene's height and width must be positive, not {size_hw}.")
        self.seed, self.duration_s, self.size_hw = seed, duration_s, size_hw
        rng = np.random.default_rng(seed)
        usual = int(rng.integers(1, 4))
        self.people = usual if people is None else people

        # The camera steps back from a crowd.
        self._stature = rng.uniform(0.42, 0.64) * (3 / max(self.people, 3)) ** 0.3
        self._horizon = rng.uniform(0.48, 0.64)
        self._light = rng.uniform(0.75, 1.1) * rng.uniform(0.92, 1.05, 3)
        self._stool_colour = (random_colour(rng, 0.6) * self._light).tolist()
        self._feet_range = min(self._stature * 0.35 * max(self.people / 3, 1) ** 0.6, 0.26)
        bounds = np.array([_ASPECT / 2 / self._stature - _EDGE_MARGIN, _FLOOR_DEPTH])
        self._figures = [Figure(rng, self._light) for _ in range(self.people)]
        self._scripts: list[Script] = []
        for _ in range(self.people):
            self._scripts.append(write_script(rng, duration_s, bounds, self._scripts))

    def times(self, fps: float) -> Floats:
        """The time of each frame of the scene filmed at `fps`."""
        if not 0 < fps < math.inf:
            raise ValueError(f"The frame rate must be positive, not {fps}.")
        return np.arange(math.ceil(round(self.duration_s * fps, 6)), dtype=np.float64) / fps

    def render(self, time_s: float, backdrop: Image | None = None) -> Image:
        """The RGB frame. A `backdrop` of the scene's size takes the place of the generated one."""
        image = (self._backdrop if backdrop is None else backdrop).copy()
        if image.shape != (*self.size_hw, 3):
            raise ValueError(f"The backdrop is {image.shape}, not RGB of size {self.size_hw}.")
        placed = [self._place(person, time_s) for person in range(self.people)]
        for points, scale, floor in placed:
            _cast_shadow(image, points, scale, floor)
        for script in self._scripts:
            # A stool is there from a little before it is sat on until a little after.
            for act in script.acts_during(time_s - 2, time_s + 2):
                if act.on_stool:
                    absent_s = max(act.start_s - time_s, time_s - act.end_s)
                    self._draw_stool(image, act.origin, min(2 - absent_s, 1.0))
        for person in sorted(range(self.people), key=lambda person: placed[person][2]):
            self._figures[person].draw(image, *placed[person][:2])
        return image

    def truth(self, time_s: float) -> Truth:
        boxes = np.empty((self.people, 4), np.float32)
        keypoints = np.empty((self.people, KEYPOINTS, 2), np.float32)
        for person, figure in enumerate(self._figures):
            points, scale, _ = self._place(person, time_s)
            boxes[person] = figure.box(points, scale).clip(0, self.size_hw[::-1] * 2)
            keypoints[person] = points[:KEYPOINTS, :2]
        labels = np.array([script.act_at(time_s).label for script in self._scripts], np.int64)
        return Truth(np.arange(self.people, dtype=np.int64), boxes, keypoints, labels)

    def tubes(self, fps: float) -> list[TruthTube]:
        truths = [self.truth(time_s) for time_s in self.times(fps)]
        tubes = []
        for person in range(self.people):
            start = 0
            for label, run in groupby(t.labels[person] for t in truths):
                stop = start + len(list(run))
                boxes = np.stack([truth.boxes_xyxy[person] for truth in truths[start:stop]])
                tubes.append(TruthTube(person, LABELS[label], start, stop - 1, boxes))
                start = stop
        return tubes

    @cached_property
    def _backdrop(self) -> Image:
        rng = np.random.default_rng([self.seed, 1])
        return paint_backdrop(rng, self.size_hw, self._horizon, self._light)

    def _project(self, place: Floats) -> tuple[float, float, float]:
        """The pixel that shows a place on the floor, and the size there of one body height."""
        height, width = self.size_hw
        distance = 0.5 - place[1] / (2 * _FLOOR_DEPTH)
        stature = self._stature * (1 - _PERSPECTIVE * distance)
        x = width * (0.5 + place[0] * self._stature * (1 - 0.3 * _PERSPECTIVE * distance) / _ASPECT)
        y = height * (_NEAREST_FEET - self._feet_range * distance)
        return x, y, stature * min(height, width / _ASPECT)

    def _place(self, person: int, time_s: float) -> tuple[Floats, float, float]:
        """A figure's points (x, y, depth), its height and the row of the floor, all in pixels."""
        figure = self._figures[person]
        posture, yaw, place = self._scripts[person].state(time_s)
        x, floor, scale = self._project(place)
        scale *= figure.height
        # The camera looks slightly down, so what is nearer is lower.
        view = np.array([[1, 0, 0], [0, -0.98, 0.05], [0, 0.2, 1]]) * scale
        return articulate(figure.build, posture, yaw) @ view + (x, floor, 0), scale, floor

    def _draw_stool(self, image: Image, place: Floats, opacity: float) -> None:
        x, y, scale = self._project(place)
        corners = _STOOL * scale + (x, y)
        left, top = np.maximum(corners.min((0, 1)).astype(int) - 1, 0)
        right, bottom = corners.max((0, 1)).astype(int) + 2
        patch = image[top:bottom, left:right]
        solid = patch.copy()
        for part in fixed_point(corners - (left, top)):
            cv2.fillConvexPoly(solid, part, self._stool_colour, cv2.LINE_AA, SUBPIXEL_BITS)
        patch[:] = cv2.addWeighted(solid, opacity, patch, 1 - opacity, 0)


def _cast_shadow(image: Image, points: Floats, scale: float, floor: float) -> None:
    centre, reach, depth = points[PELVIS, 0], 0.5 * np.ptp(points[:, 0]) + 0.1 * scale, 0.05 * scale
    top, left = max(int(floor - depth), 0), max(int(centre - reach), 0)
    patch = image[top : int(floor + depth) + 1, left : int(centre + reach) + 1]
    rows = ((np.arange(len(patch)) + top + 0.5 - floor) / depth) ** 2
    columns = ((np.arange(patch.shape[1]) + left + 0.5 - centre) / reach) ** 2
    patch[:] = patch * np.minimum(0.7 + 0.3 * (rows[:, None] + columns), 1)[..., None]
