"""A bundle's boxes and skeletons for segments that have only a label."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
import numpy as np
from tqdm import tqdm

from ...runtime.files import replacing
from ...runtime.pipeline import Pipeline
from ...runtime.results import Floats, Ints
from ...runtime.skeleton.layouts import VISIBLE_SCORE
from ...runtime.ticks import TickClock
from .draft import Draft, Segment
from .footage import Excerpts, Span, Video, fps_of, joined, open_video
from .material import Keyframe, LabelledVideo, SkeletonClip
from .sightings import Sightings, Unusable, actors

# With less of a segment than this, a skeleton may well miss the action itself.
_LEAST_SEEN = 0.5


def label_segments(
    draft: Draft, pipeline: Pipeline, pair_labels: Collection[str], cache: Path | None
) -> None:
    """Add keyframes and skeleton clips to `draft` for its segments."""
    by_video = defaultdict(list)
    for segment in draft.segments:
        by_video[segment.path].append(segment)
    for path, segments in tqdm(by_video.items(), "Labelling", unit="video", disable=None):
        video = open_video(path)
        seen = _remembered(pipeline, video, [(s.start_s, s.end_s) for s in segments], cache)
        actions = np.zeros((len(seen.ticks), len(draft.labels)), bool)
        missed = np.zeros(len(seen.ticks_s), bool)
        for segment in segments:
            is_pair = draft.labels[segment.label] in pair_labels
            during = slice(*np.searchsorted(seen.ticks_s, np.subtract(_span(segment), 1e-6)))
            try:
                who = segment.who or ("pair" if is_pair else "")
                people = actors(seen, segment.start_s, segment.end_s, who)
            except Unusable as reason:
                draft.skipped.append(f"{segment.where}: {reason}")
                missed[during] = True
                continue
            for rows in people:
                actions[rows, segment.label] = True
                # A frame without the actor's box would teach the detector to miss them too.
                missed[during] |= ~np.isin(np.arange(during.start, during.stop), seen.ticks[rows])
            if pipeline.bundle.manifest.pose:
                for group in [people[:2]] if is_pair else [[rows] for rows in people]:
                    share = min(map(len, group)) / (during.stop - during.start)
                    _add_clip(draft, segment, seen, group, share, video, pipeline)
        if keyframes := _keyframes(seen, actions, missed):
            draft.videos.append(LabelledVideo(path, video.size_hw, keyframes, fps_of(video), True))


def held(times_s: np.ndarray, keypoints: Floats, span: Span, rate_hz: float) -> Floats:
    """Keypoints at each tick of `span`. A missed tick holds the last pose, as at run time."""
    ticks_s = span[0] + np.arange(round((span[1] - span[0]) * rate_hz) + 1) / rate_hz
    return keypoints[np.maximum(np.searchsorted(times_s, ticks_s + 0.5 / rate_hz) - 1, 0)]


def sure_joints(keypoints: Floats) -> Floats:
    """A network's keypoints as labels: those that it only guessed are unknown."""
    return keypoints * np.where(keypoints[..., 2:] >= VISIBLE_SCORE, 1, [1, 1, 0]).astype("f4")


def _span(segment: Segment) -> Span:
    return segment.start_s, segment.end_s


def _add_clip(
    draft: Draft,
    segment: Segment,
    seen: Sightings,
    people: list[Ints],
    share: float,
    video: Video,
    pipeline: Pipeline,
) -> None:
    times_s = [seen.ticks_s[seen.ticks[rows]] for rows in people]
    span = max(times[0] for times in times_s), min(times[-1] for times in times_s)
    if share < _LEAST_SEEN or span[1] <= span[0]:
        reason = f"the person was found in only {share:.0%} of it"
        reason = reason if share < _LEAST_SEEN else "it is too short"
        draft.skipped.append(f"{segment.where}: no skeleton clip, as {reason}")
        return
    rate_hz = pipeline.bundle.manifest.rate_hz
    keypoints = np.stack(
        [
            held(t, seen.keypoints[rows], span, rate_hz)
            for t, rows in zip(times_s, people, strict=True)
        ]
    )
    origin = str(segment.path)
    draft.clips.append(SkeletonClip(keypoints, video.size_hw, segment.label, origin, rate_hz, True))


def _keyframes(seen: Sightings, actions: np.ndarray, missed: np.ndarray) -> list[Keyframe]:
    known, keypoints = actions.any(axis=1), sure_joints(seen.keypoints)
    starts = np.searchsorted(seen.ticks, np.arange(len(seen.ticks_s) + 1))
    keyframes = []
    for tick in np.unique(seen.ticks[known & ~missed[seen.ticks]]):
        rows = slice(starts[tick], starts[tick + 1])
        people = seen.boxes_xyxy[rows], actions[rows], keypoints[rows], known[rows]
        keyframes.append(Keyframe(float(seen.ticks_s[tick]), *people, seen.tracks[rows]))
    return keyframes


def _remembered(
    pipeline: Pipeline, video: Video, spans: Sequence[Span], cache: Path | None
) -> Sightings:
    manifest = pipeline.bundle.manifest
    # A clip detector needs the frames before a segment to be sure of its first.
    detector = manifest.models.get("detector")
    lead_s = (detector.clip_frames if detector else 0) / manifest.rate_hz
    excerpts = joined(
        [(start - lead_s, end) for start, end in spans], manifest.tracking.reset_gap_s
    )
    if cache is None:
        return _watch(pipeline, video, excerpts)
    path = Path(video.name).resolve()
    files = [(f.stat().st_size, f.stat().st_mtime_ns) for f in [path, *sorted(path.glob("*"))]]
    key = repr((str(path), files, excerpts)).encode() + msgspec.json.encode(manifest)
    stored = cache / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"
    if not stored.exists():
        seen = _watch(pipeline, video, excerpts)
        with replacing(stored) as scratch:
            np.savez(scratch, **seen.arrays())
    with np.load(stored) as arrays:
        return Sightings(**arrays)


def _watch(pipeline: Pipeline, video: Video, spans: list[Span]) -> Sightings:
    manifest = pipeline.bundle.manifest
    clock = TickClock(manifest.rate_hz, manifest.tracking.reset_gap_s)
    # A frame between ticks only repeats the last one's people.
    ticks = [
        (result.time_s, result.people)
        for result in pipeline.run(Excerpts(video, spans))
        if clock.advance(result.time_s, result.size_hw).ticks
    ]
    people = [each for _, each in ticks]
    joints = manifest.pose.joints if manifest.pose else 0
    return Sightings(
        np.array([time_s for time_s, _ in ticks], np.float64),
        np.repeat(np.arange(len(people)), np.array([len(each) for each in people], np.int64)),
        np.concatenate([np.empty(0, np.int64), *(each.tracks for each in people)]),
        np.concatenate([np.empty((0, 4), np.float32), *(each.boxes_xyxy for each in people)]),
        np.concatenate([np.empty(0, np.float32), *(each.scores for each in people)]),
        np.concatenate([np.empty((0, joints, 3), np.float32), *(p.keypoints for p in people)]),
    )
