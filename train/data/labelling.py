"""Keyframes and skeleton clips for data that has only labels, or only boxes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ...runtime.people.skeleton.layouts import VISIBLE_SCORE
from ...runtime.results import Floats, Ints
from .auto_label import AutoLabeller, BoxTrack
from .dataset import Dataset, Keyframe, LabelledSegment, LabelledVideo, SkeletonClip
from .footage import fps_of, open_video
from .pseudo_labels import PseudoLabels, Unusable, actors, on_ticks, split_by_track

# With less of a segment than this, a skeleton may well miss the action itself.
_LEAST_SEEN = 0.5
# AVA's key frames are a second apart. After a longer gap, a person's path is unknown.
_LONGEST_STEP_S = 1.01


def label_segments(raw: Dataset, labeller: AutoLabeller, pair_labels: Collection[str]) -> None:
    """Add keyframes and skeleton clips to `raw` for its segments."""
    by_video = defaultdict(list)
    for segment in raw.segments:
        by_video[segment.path].append(segment)
    rate_hz = labeller.manifest.rate_hz
    for path, segments in tqdm(by_video.items(), "Finding people", unit="video", disable=None):
        video = open_video(path)
        seen = labeller.find_people(video, [(each.start_s, each.end_s) for each in segments])
        actions = np.zeros((len(seen.ticks), len(raw.labels)), bool)
        # A frame without the actor's box would train a detector to miss them too.
        missed = np.zeros(len(seen.ticks_s), bool)
        for segment in segments:
            during = seen.ticks_between(segment.start_s, segment.end_s)
            is_pair = raw.labels[segment.label] in pair_labels and not segment.who
            try:
                people = actors(seen, during, "pair" if is_pair else segment.who)
            except Unusable as reason:
                raw.skipped.append(f"{segment.where}: {reason}")
                missed[during] = True
                continue
            for rows in people:
                actions[rows, segment.label] = True
                missed[np.setdiff1d(during, seen.ticks[rows])] = True
            groups = [people] if is_pair else [[rows] for rows in people]
            for group in groups if labeller.manifest.pose else ():
                try:
                    keypoints = _skeletons(seen, group, len(during), rate_hz)
                except Unusable as reason:
                    raw.skipped.append(f"{segment.where}: no skeleton clip, as {reason}")
                else:
                    raw.clips.append(_clip(keypoints, video.size_hw, segment, rate_hz))
        if keyframes := _keyframes(seen, actions, missed):
            raw.videos.append(LabelledVideo(path, video.size_hw, keyframes, fps_of(video), True))


def _clip(
    keypoints: Floats, frame_hw: tuple[int, int], segment: LabelledSegment, rate_hz: float
) -> SkeletonClip:
    return SkeletonClip(keypoints, frame_hw, segment.label, str(segment.path), rate_hz, True)


def _skeletons(seen: PseudoLabels, people: Sequence[Ints], ticks: int, rate_hz: float) -> Floats:
    if (share := min(map(len, people)) / ticks) < _LEAST_SEEN:
        raise Unusable(f"the person was found in only {share:.0%} of it")
    times_s = [seen.ticks_s[seen.ticks[rows]] for rows in people]
    span = max(times[0] for times in times_s), min(times[-1] for times in times_s)
    if span[1] <= span[0]:
        raise Unusable("it is too short")
    poses = (seen.keypoints[rows] for rows in people)
    return np.stack([on_ticks(*each, span, rate_hz) for each in zip(times_s, poses, strict=True)])


def _keyframes(
    seen: PseudoLabels, actions: NDArray[np.bool_], missed: NDArray[np.bool_]
) -> list[Keyframe]:
    known, keypoints = np.asarray(actions.any(axis=1)), seen.keypoints.copy()
    keypoints[..., 2] *= keypoints[..., 2] >= VISIBLE_SCORE  # A guess is no label.
    starts = np.searchsorted(seen.ticks, np.arange(len(seen.ticks_s) + 1))
    keyframes = []
    for tick in np.unique(seen.ticks[known & ~missed[seen.ticks]]):
        rows = slice(starts[tick], starts[tick + 1])
        people = seen.boxes_xyxy[rows], actions[rows], keypoints[rows], known[rows]
        keyframes.append(Keyframe(float(seen.ticks_s[tick]), *people, seen.tracks[rows]))
    return keyframes


@dataclass(frozen=True)
class _Appearance:
    """One person, on keyframes that follow each other."""

    times_s: NDArray[np.float64]
    boxes_xyxy: Floats
    actions: NDArray[np.bool_]
    keypoints: Floats
    # The time that a keyframe stands for.
    step_s: float

    def acts(self) -> Iterator[tuple[int, float, float]]:
        """The label, start and end of each unbroken run of an action."""
        edges = np.diff(self.actions.T, axis=1, prepend=False, append=False)
        labels, places = np.nonzero(edges)
        half_s = self.step_s / 2
        for label, first, stop in zip(labels[::2], places[::2], places[1::2], strict=True):
            yield int(label), self.times_s[first] - half_s, self.times_s[stop - 1] + half_s


class Tracks:
    """The people of a video who do something."""

    def __init__(self, video: LabelledVideo) -> None:
        self._video = video
        appearances = [each for each in _appearances(video) if each.actions.any()]
        self._drawn = [each for each in appearances if each.keypoints[..., 2].any()]
        self.boxed = [each for each in appearances if not each.keypoints[..., 2].any()]

    def drawn_clips(self) -> Iterator[SkeletonClip]:
        for each in self._drawn:
            has = each.keypoints[..., 2].any(axis=1)
            rate_hz = round(1 / each.step_s, 3)
            yield from self._clips(each, each.times_s[has], each.keypoints[has], rate_hz, False)

    def posed_clips(self, labeller: AutoLabeller) -> Iterator[SkeletonClip]:
        if not self.boxed:
            return
        tracks = []
        for each in self.boxed:
            _, starts_s, ends_s = zip(*each.acts(), strict=True)
            span = float(min(starts_s)), float(max(ends_s))
            tracks.append(BoxTrack(span, each.times_s, each.boxes_xyxy))
        seen = labeller.find_joints(open_video(self._video.path, self._video.fps), tracks)
        for rows in split_by_track(seen.tracks):
            each, times_s = self.boxed[seen.tracks[rows[0]]], seen.ticks_s[seen.ticks[rows]]
            yield from self._clips(
                each, times_s, seen.keypoints[rows], labeller.manifest.rate_hz, True
            )

    def _clips(
        self,
        person: _Appearance,
        times_s: NDArray[np.float64],
        keypoints: Floats,
        rate_hz: float,
        model_labelled: bool,
    ) -> Iterator[SkeletonClip]:
        size_hw, origin = self._video.size_hw, str(self._video.path)
        for label, start_s, end_s in person.acts():
            first, stop = np.searchsorted(times_s, [start_s, end_s])
            if stop - first > 1:
                clip = on_ticks(times_s, keypoints, (times_s[first], times_s[stop - 1]), rate_hz)
                yield SkeletonClip(clip[None], size_hw, label, origin, rate_hz, model_labelled)


def _appearances(video: LabelledVideo) -> Iterator[_Appearance]:
    keyframes = [each for each in video.keyframes if len(each.boxes_xyxy)]
    if not any(each.actions.any() for each in keyframes):
        return
    counts = [len(each.boxes_xyxy) for each in keyframes]
    times_s = np.repeat([each.time_s for each in keyframes], counts)
    steps_s = np.diff([each.time_s for each in video.keyframes])
    step_s = min(float(np.median(steps_s)), 1.0) if len(steps_s) else 1.0
    # Someone who is not followed appears on one keyframe only.
    strangers = np.split(-1 - np.arange(len(times_s)), np.cumsum(counts)[:-1])
    tracks = [
        own if each.tracks is None else each.tracks
        for each, own in zip(keyframes, strangers, strict=True)
    ]
    boxes, actions, keypoints = (
        np.concatenate([getattr(each, name) for each in keyframes])
        for name in ("boxes_xyxy", "actions", "keypoints")
    )
    for track in split_by_track(np.concatenate(tracks)):
        for rows in np.split(track, np.flatnonzero(np.diff(times_s[track]) > _LONGEST_STEP_S) + 1):
            yield _Appearance(times_s[rows], boxes[rows], actions[rows], keypoints[rows], step_s)
