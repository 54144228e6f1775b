"""Where people saw event boundaries: Kinetics-GEBD's files, and tables of times or of segments."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from ...common.errors import ActedgeError
from ...common.files import read_text
from ...runtime.video import ImageSequence, VideoFile
from ...runtime.video.find import expand_folder
from .clips import SEGMENT_HEADINGS, TIME_HEADINGS, span_in
from .pickles import read_pickle
from .rows import Mistakes, table_rows

logger = logging.getLogger(__name__)

PICKLE_SUFFIXES = (".pkl", ".pickle")
SUFFIXES = (*PICKLE_SUFFIXES, ".json", ".csv", ".tsv", ".txt")

# Kinetics-GEBD's `min_change_duration`: marks this near an end, or twice this apart, are dropped.
_BRIEFEST_S = 0.3
_FEWEST_RATERS = 3
_HEADINGS = {**SEGMENT_HEADINGS, "time": TIME_HEADINGS}
_TIME = 4
# Kinetics' downloaders add the clip's start and end to YouTube's id.
_TRIM = re.compile(r"_\d{6}_\d{6}$")


@dataclass(frozen=True)
class RatedVideo:
    """One video's boundaries, in seconds, by each rater."""

    duration_s: float
    raters: list[list[float]]
    # How well the raters agree, and who agrees most with the others.
    agreement: float = 1.0
    best_rater: int = 0
    path: Path | None = None


class _Change(msgspec.Struct):
    start_time: float
    end_time: float
    label: str


class _Entry(msgspec.Struct):
    video_duration: Annotated[float, msgspec.Meta(gt=0)]
    substages_timestamps: list[list[float | _Change]]
    f1_consis: list[float] = []
    f1_consis_avg: float = 1.0


def read_boundaries(path: Path, folders: Sequence[Path]) -> dict[str, RatedVideo]:
    """By the file's name for each video, which is taken from the first of `folders` with it.

    Kinetics loses videos as YouTube does, so some of those may have no `path`.
    """
    if path.suffix.lower() not in (*PICKLE_SUFFIXES, ".json"):
        return _read_table(path, folders)
    marks = read_kinetics_gebd(path)
    by_name: dict[str, set[Path]] = defaultdict(set)
    for folder in reversed(folders):
        by_name |= _videos_in(folder)
    for name in marks:
        if len(copies := sorted(by_name[name])) > 1:
            raise ActedgeError(f"Both {copies[0]} and {copies[1]} could be the video {name}.")
    if missing := [name for name in marks if not by_name[name]]:
        where = " or ".join(map(str, folders))
        if len(missing) == len(marks):
            raise ActedgeError(f"No video of {path}, such as {missing[0]}, is in {where}.")
        counts = len(missing), len(marks)
        logger.warning("%d of the %d videos are not in %s, such as %s.", *counts, where, missing[0])
    return {name: replace(m, path=min(by_name[name], default=None)) for name, m in marks.items()}


def _videos_in(folder: Path) -> dict[str, set[Path]]:
    """A folder of annotations may well hold no videos."""
    by_name = defaultdict(set)
    with suppress(ActedgeError):
        for video in expand_folder(folder):
            stem = video.name if video.is_dir() else video.stem
            for name in (stem, _TRIM.sub("", stem)):
                by_name[name].add(video.resolve())
    return by_name


def read_kinetics_gebd(path: Path) -> dict[str, RatedVideo]:
    """The raw or the processed annotations, as a pickle or as JSON."""
    try:
        if path.suffix.lower() in PICKLE_SUFFIXES:
            plain = msgspec.to_builtins(
                read_pickle(path), enc_hook=lambda x: np.asarray(x).tolist()
            )
        else:
            plain = msgspec.json.decode(read_text(path))
        entries = msgspec.convert(plain, dict[str, object])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ActedgeError(f"{path} does not hold Kinetics-GEBD annotations: {error}.") from error
    marks = {}
    for name, value in entries.items():
        try:
            entry = msgspec.convert(value, _Entry)
        except msgspec.ValidationError as error:
            raise ActedgeError(f"{path}, video {name}: {error}.") from error
        raters = entry.substages_timestamps
        if not raters or len(entry.f1_consis) > len(raters):
            raise ActedgeError(f"{path}, video {name}: a rater's boundaries are missing.")
        is_raw = any(isinstance(item, _Change) for rater in raters for item in rater)
        if not is_raw or len(raters) >= _FEWEST_RATERS:
            marks[name] = RatedVideo(
                entry.video_duration,
                [_seconds(rater, entry.video_duration) for rater in raters],
                entry.f1_consis_avg,
                int(np.argmax(entry.f1_consis or [0])),
            )
    if not marks:
        raise ActedgeError(f"{path} holds no video, or raw ones with under three raters only.")
    return marks


def _seconds(rater: Sequence[float | _Change], duration_s: float) -> list[float]:
    """Raw changes become moments, by the benchmark's rules. Moments stay as they are."""
    ranges: list[list[float]] = []
    events: list[float] = []
    cuts: list[float] = []
    changes = (item for item in rater if isinstance(item, _Change))
    for change in sorted(changes, key=lambda change: change.start_time):
        middle_s = (change.start_time + change.end_time) / 2
        if not _BRIEFEST_S <= middle_s <= duration_s - _BRIEFEST_S:
            continue
        if not change.label.startswith("ShotChangeGradualRange:"):
            (events if change.label.startswith("EventChange") else cuts).append(middle_s)
        elif ranges and change.start_time <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], change.end_time)
        else:
            ranges.append([change.start_time, change.end_time])

    def clear(times_s: list[float]) -> list[float]:
        return _apart(
            t
            for t in times_s
            if not any(a - _BRIEFEST_S <= t <= b + _BRIEFEST_S for a, b in ranges)
        )

    cuts = clear(cuts)
    events = [t for t in clear(events) if all(abs(t - cut) > 2 * _BRIEFEST_S for cut in cuts)]
    made = sorted([*events, *cuts, *((start + end) / 2 for start, end in ranges)])
    return [item for item in rater if isinstance(item, float)] + made


def _apart(times_s: Iterable[float]) -> list[float]:
    kept: list[float] = []
    for time_s in sorted(times_s):
        if not kept or time_s - kept[-1] > 2 * _BRIEFEST_S:
            kept.append(time_s)
    return kept


def _read_table(path: Path, folders: Sequence[Path]) -> dict[str, RatedVideo]:
    """Rows of `file` and `time`, or of `file`, `start` and `end`, whose ends are the boundaries."""
    mistakes = Mistakes()
    rows = table_rows(path, _HEADINGS, ("file", "time"), mistakes)
    if rows is None:
        rows = table_rows(path, _HEADINGS, ("file", "start", "end"), mistakes)
    if rows is None:
        raise ActedgeError(f"{path} needs a header row with `file, time` or `file, start, end`.")
    videos: dict[Path, tuple[str, float]] = {}
    moments: Mapping[Path, set[float]] = defaultdict(set)
    ends: Mapping[Path, list[float]] = defaultdict(list)
    for row in rows:
        with mistakes:
            name = row.cells[0].replace("\\", "/")
            found = [folder / name for folder in folders if name and (folder / name).exists()]
            if not found:
                raise row.error(f"there is no video {name!r} in {' or '.join(map(str, folders))}")
            video = found[0].resolve()
            if video not in videos:
                videos[video] = name, _duration_s(video)
            duration_s = videos[video][1]
            moment = [row.seconds(_TIME, "the time")] if row.cells[_TIME] else []
            segment = span_in(row)
            if (time_s := max([*moment, segment[0]])) > duration_s:
                raise row.error(f"it is at {time_s:g} s, but {name} is {duration_s:.1f} s long")
            moments[video].update(moment)
            ends[video].extend(t for t in segment if _BRIEFEST_S <= t <= duration_s - _BRIEFEST_S)
    mistakes.raise_any()
    return {
        name: RatedVideo(duration_s, [sorted([*moments[video], *_apart(ends[video])])], path=video)
        for video, (name, duration_s) in videos.items()
    }


def _duration_s(path: Path) -> float:
    video = ImageSequence(path) if path.is_dir() else VideoFile(path)
    return video.duration_s or max(frame.time_s for frame in video)
