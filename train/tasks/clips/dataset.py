"""The labelled spans of video that C3D learns from."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....common.errors import ActedgeError
from ....evaluate.datasets.clips import is_clip_list, read_clip_list
from ....runtime.analyses.clips.analyser import cut_clips
from ....runtime.analyses.contract import Analysis
from ...context import TrainContext
from ...data.classes import count_examples
from ...data.dataset import Dataset, LabelledSegment
from ...data.footage import ROUNDING_S
from ...data.reading import read_path, read_raw
from ...data.split import check_apart, held_out_origins, recording_of
from ...frame_cache import TickCache

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TickSpan:
    video: int  # In the cache.
    ticks: range
    label: int

    def clips(self, stride: int) -> list[list[int]]:
        """The ticks of each clip, as the runtime cuts them."""
        return list(cut_clips(self.ticks, stride))


@dataclass(frozen=True)
class ClipDataset:
    labels: list[str]
    cache: TickCache
    training: list[TickSpan]
    validation: list[TickSpan]
    # For each video in the cache, a number that it shares with others cut from the same one.
    recordings: list[int]


def read_clip_dataset(
    context: TrainContext,
    data: list[Path],
    validation: list[Path],
    analysis: Analysis,
    validation_share: float,
) -> ClipDataset:
    known = read_raw(data, None, _read)
    labels = known.labels
    if len(labels) < 2:
        raise ActedgeError(f"A classifier needs two classes, and the data has only {labels[0]!r}.")
    checked = Dataset(list(labels)).with_all([read_raw(validation, None, _read)])
    for line in known.skipped + checked.skipped:
        logger.warning("Skipped %s", line)
    if new := checked.labels[len(labels) :]:
        raise ActedgeError(f"The validation data has the label {new[0]!r}, and --data does not.")

    by_video = defaultdict(set)
    for segment in known.segments:
        by_video[_origin(segment)].add(segment.label)
    held_out = set(map(_origin, checked.segments))
    check_apart(by_video, held_out)
    held_out = held_out or held_out_origins(by_video, validation_share, context.settings.seed)

    segments = [*known.segments, *checked.segments]
    sides = ([s.label for s in segments if (_origin(s) in held_out) == h] for h in (False, True))
    context.record_split("clips", "clips", count_examples(labels, *sides), held_out)
    places = {origin: row for row, origin in enumerate(dict.fromkeys(map(_origin, segments)))}
    cache = TickCache([Path(origin) for origin in places], analysis, context.cache)
    parts: tuple[list[TickSpan], list[TickSpan]] = ([], [])
    for segment in segments:
        origin = _origin(segment)
        times_s = cache.times_s[places[origin]] + ROUNDING_S
        first, end = np.searchsorted(times_s, [segment.start_s, segment.end_s]).tolist()
        # One that falls between two ticks takes the nearest that there is.
        first = min(first, len(times_s) - 1)
        ticks = range(first, max(end, first + 1))
        parts[origin in held_out].append(TickSpan(places[origin], ticks, segment.label))
    numbers: dict[str, int] = {}
    recordings = [numbers.setdefault(recording_of(origin), len(numbers)) for origin in places]
    return ClipDataset(labels, cache, *parts, recordings)


def _origin(segment: LabelledSegment) -> str:
    return str(segment.path.resolve())


def _read(path: Path, labels: Sequence[str] | None) -> Dataset:
    raw = _read_list(path) if is_clip_list(path) else read_path(path, labels)
    if raw.videos or raw.clips or not raw.segments:
        raise ActedgeError(
            f"{path} labels people or joints, and the clips stage learns from whole "
            "pictures. Give a folder of videos for each class, or a CSV of file and label."
        )
    return raw


def _read_list(path: Path) -> Dataset:
    # UCF101's archives unpack side by side, as ucfTrainTestlist/ and UCF-101/.
    above, raw = path.resolve().parent.parent, Dataset()
    for video, label in read_clip_list(path, [path.parent, above / "UCF-101", above]):
        raw.segments.append(LabelledSegment(video, raw.column(label), str(path)))
    return raw
