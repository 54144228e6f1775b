"""A bundle's boxes and skeletons for segments that have only a label."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ...runtime.people.skeleton.layouts import VISIBLE_SCORE
from ...runtime.results import Floats, Ints
from .draft import Draft, Segment
from .footage import fps_of, open_video
from .material import Keyframe, LabelledVideo, SkeletonClip
from .sightings import Sightings, Unusable, actors, on_ticks
from .watching import Watcher

# With less of a segment than this, a skeleton may well miss the action itself.
_LEAST_SEEN = 0.5


def label_segments(draft: Draft, watcher: Watcher, pair_labels: Collection[str]) -> None:
    """Add keyframes and skeleton clips to `draft` for its segments."""
    by_video = defaultdict(list)
    for segment in draft.segments:
        by_video[segment.path].append(segment)
    rate_hz = watcher.manifest.rate_hz
    for path, segments in tqdm(by_video.items(), "Finding people", unit="video", disable=None):
        video = open_video(path)
        seen = watcher.find_people(video, [(each.start_s, each.end_s) for each in segments])
        actions = np.zeros((len(seen.ticks), len(draft.labels)), bool)
        # A frame without the actor's box would teach a detector to miss them too.
        missed = np.zeros(len(seen.ticks_s), bool)
        for segment in segments:
            during = seen.ticks_between(segment.start_s, segment.end_s)
            is_pair = draft.labels[segment.label] in pair_labels and not segment.who
            try:
                people = actors(seen, during, "pair" if is_pair else segment.who)
            except Unusable as reason:
                draft.skipped.append(f"{segment.where}: {reason}")
                missed[during] = True
                continue
            for rows in people:
                actions[rows, segment.label] = True
                missed[np.setdiff1d(during, seen.ticks[rows])] = True
            groups = [people] if is_pair else [[rows] for rows in people]
            for group in groups if watcher.manifest.pose else ():
                try:
                    keypoints = _skeletons(seen, group, len(during), rate_hz)
                except Unusable as reason:
                    draft.skipped.append(f"{segment.where}: no skeleton clip, as {reason}")
                else:
                    draft.clips.append(_clip(keypoints, video.size_hw, segment, rate_hz))
        if keyframes := _keyframes(seen, actions, missed):
            draft.videos.append(LabelledVideo(path, video.size_hw, keyframes, fps_of(video), True))


def _clip(
    keypoints: Floats, frame_hw: tuple[int, int], segment: Segment, rate_hz: float
) -> SkeletonClip:
    return SkeletonClip(keypoints, frame_hw, segment.label, str(segment.path), rate_hz, True)


def _skeletons(seen: Sightings, people: Sequence[Ints], ticks: int, rate_hz: float) -> Floats:
    if (share := min(map(len, people)) / ticks) < _LEAST_SEEN:
        raise Unusable(f"the person was found in only {share:.0%} of it")
    times_s = [seen.ticks_s[seen.ticks[rows]] for rows in people]
    span = max(times[0] for times in times_s), min(times[-1] for times in times_s)
    if span[1] <= span[0]:
        raise Unusable("it is too short")
    poses = (seen.keypoints[rows] for rows in people)
    return np.stack([on_ticks(*each, span, rate_hz) for each in zip(times_s, poses, strict=True)])


def _keyframes(
    seen: Sightings, actions: NDArray[np.bool_], missed: NDArray[np.bool_]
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
