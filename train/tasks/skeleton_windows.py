"""Skeleton clips as 2s-AGCN's input: cut and prepared as the runtime does, and varied."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...runtime.bundle.settings import SkeletonSettings
from ...runtime.people.skeleton.features import Convention, InputStream, skeleton_batch
from ...runtime.people.skeleton.layouts import Layout
from ...runtime.results import Floats, Ints
from ..data.dataset import SkeletonClip
from ..task import Example
from .augmentation import MIRRORED_JOINTS

_LARGEST_SPEED_UP = 1.25
# The runtime's window is shorter than usual while a track is new.
_SHORT_SHARE = 0.2
_LEAST_OF_A_CLIP = 0.6
_COMPANY_SHARE = 0.25
_WARP = 0.1
_LARGEST_ZOOM = 1.3
_SHIFT = 0.15
_SCORE_NOISE = 0.03


@dataclass(frozen=True)
class Windowing:
    """A clip with a rate is cut into the runtime's windows. One without is a window by itself."""

    settings: SkeletonSettings
    rate_hz: float
    convention: Convention
    layout: Layout
    slots: int
    # The classes that are about two people.
    pairs: frozenset[int] = frozenset()

    def ticks(self, clip: SkeletonClip) -> int:
        rate_hz = clip.rate_hz or self.rate_hz
        return max(round(clip.keypoints.shape[1] * self.rate_hz / rate_hz), 1)

    def tiles(self, clip: SkeletonClip) -> Iterator[Floats]:
        """Windows that cover the clip, each [people, length, joints, 3]."""
        ticks = self.ticks(clip)
        length = min(self.settings.window_ticks(self.rate_hz)[1], ticks) if clip.rate_hz else ticks
        for start in np.linspace(0, ticks - length, -(-ticks // length)).round():
            yield self._at(clip, start + np.arange(length))

    def random(self, clip: SkeletonClip, stream: InputStream, rng: np.random.Generator) -> Floats:
        ticks = self.ticks(clip)
        if clip.rate_hz:
            shortest, length = self.settings.window_ticks(self.rate_hz)
            if rng.random() < _SHORT_SHARE:
                length = int(rng.integers(max(shortest, 1), length + 1))
            speed = _LARGEST_SPEED_UP ** rng.uniform(-1, 1)
            length = min(length, max(int(ticks / speed), 1))
            span = length * speed
        else:
            length, span = ticks, ticks * rng.uniform(_LEAST_OF_A_CLIP, 1)
        if self.convention != "paper" and not stream.endswith("motion"):
            # The rest would be prepared only to be dropped.
            length = min(length, self.settings.frames)
        start = rng.random() * (ticks - span)
        return self._at(clip, start + (np.arange(length) + rng.random()) * span / length)

    def features(self, window: Floats, frame_hw: tuple[int, int], stream: InputStream) -> Floats:
        """[slots, frames, joints, 3]. An empty slot is zeros, as in an exported network."""
        people: Floats = skeleton_batch(
            window[None],
            [window.shape[1]],
            frame_hw,
            convention=self.convention,
            layout=self.layout,
            streams=[stream],
            frames=self.settings.frames,
        )[0, 0]
        slots = np.zeros((self.slots, *people.shape[1:]), np.float32)
        slots[: len(people)] = people
        return slots

    def _at(self, clip: SkeletonClip, ticks: Floats) -> Floats:
        frames = (ticks * (clip.rate_hz or self.rate_hz) / self.rate_hz + 1e-6).astype(np.int64)
        people = clip.keypoints[: 2 if clip.label in self.pairs else 1]
        return people.take(frames, axis=1, mode="clip")


class SkeletonExamples:
    def __init__(
        self, clips: Sequence[SkeletonClip], windowing: Windowing, stream: InputStream, mirror: bool
    ) -> None:
        self._clips, self._windowing, self._stream, self._mirror = clips, windowing, stream, mirror
        self._owners = _balanced(clips, windowing)
        self._loners = [clip for clip in clips if clip.label not in windowing.pairs]

    def __len__(self) -> int:
        return len(self._owners)

    def example(self, index: int, rng: np.random.Generator) -> Example:
        clip, windowing = self._clips[self._owners[index]], self._windowing
        window = windowing.random(clip, self._stream, rng)
        # The runtime asks about any two people who are close, so being two must prove nothing.
        if windowing.pairs and clip.label not in windowing.pairs and rng.random() < _COMPANY_SHARE:
            other = self._loners[rng.integers(len(self._loners))]
            window = _side_by_side(rng, window, windowing.random(other, self._stream, rng))
        if len(window) == 2 and rng.random() < 0.5:
            window = window[::-1]
        mirrored = self._mirror and rng.random() < 0.5
        window = _varied(rng, window, clip.frame_hw, mirrored, windowing.layout == "ntu25")
        features = windowing.features(window, clip.frame_hw, self._stream)
        return {"skeletons": features, "label": np.array(clip.label, np.int64)}


def _balanced(clips: Sequence[SkeletonClip], windowing: Windowing) -> Ints:
    """The clip of each example: one a window, and more for rare classes.

    A class with a hundredth of the footage of another gets a tenth of its examples.
    """
    windows = np.array([sum(1 for _ in windowing.tiles(clip)) for clip in clips])
    labels = np.array([clip.label for clip in clips])
    totals = np.bincount(labels, windows)
    repeats = windows * np.sqrt(totals.max() / totals[labels])
    return np.repeat(np.arange(len(clips)), repeats.round().astype(np.int64))


def _side_by_side(rng: np.random.Generator, window: Floats, other: Floats) -> Floats:
    other = other.take(np.arange(window.shape[1]), axis=1, mode="wrap")
    (centre, size), (its_centre, its_size) = _extent(window), _extent(other)
    beside = centre + np.array([rng.choice((-1, 1)) * rng.uniform(0.3, 1) * size, 0])
    moved = (other[..., :2] - its_centre) * (size / its_size) + beside
    other[..., :2] = moved * (other[..., 2:] != 0)
    return np.concatenate([window, other])


def _extent(window: Floats) -> tuple[Floats, float]:
    """The centre and the longer side of the box round the joints that were found."""
    xy = window[window[..., 2] != 0][:, :2].T.copy()
    if not xy.size:
        return np.zeros(2, np.float32), 1.0
    low, high = xy.min(axis=1), xy.max(axis=1)
    return (low + high) / 2, max(float((high - low).max()), 1e-6)


def _varied(
    rng: np.random.Generator, window: Floats, frame_hw: tuple[int, int], mirrored: bool, in_3d: bool
) -> Floats:
    """Another camera's view: stretched, sheared and moved. A missing joint stays missing."""
    axes = 3 if in_3d else 2
    warp = np.eye(3, dtype=np.float32)
    warp[:axes, :axes] += rng.normal(0, _WARP, (axes, axes))
    if mirrored:
        window = window[:, :, MIRRORED_JOINTS[window.shape[2]]]
        warp[0] *= -1
    if in_3d:
        return window @ warp
    warp[:2] *= _LARGEST_ZOOM ** rng.uniform(-1, 1)
    centre, frame_xy = _extent(window)[0], np.array(frame_hw[::-1])
    place = (frame_xy - centre if mirrored else centre) + rng.uniform(-_SHIFT, _SHIFT, 2) * frame_xy
    varied = window @ warp
    varied[..., :2] += place - centre @ warp[:2, :2]
    varied[..., 2] += rng.normal(0, _SCORE_NOISE, window.shape[:-1])
    return np.where(window[..., 2:] != 0, varied, window)
