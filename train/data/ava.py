"""AVA's CSV, with the label map and the videos that lie beside it."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...common.errors import ActedgeError
from ...evaluate.datasets import ava
from ...evaluate.datasets.rows import Mistakes, Row
from .dataset import Dataset, Keyframe, LabelledVideo
from .footage import find_video, fps_of, open_video

_VIDEO_FOLDERS = (".", "videos", "videos_15min", "frames")
_UNKNOWN = -1


@dataclass
class _Second:
    """The people of a key frame. The file has a row for each action of each."""

    row: Row
    places: dict[tuple[float, ...], int] = field(default_factory=dict)  # By box and person.
    actions: list[tuple[int, int]] = field(default_factory=list)  # A place and a class id.


def read_ava(path: Path) -> Dataset:
    names = _label_map(path)
    raw, mistakes = Dataset(), Mistakes()
    excluded = {
        key_frame
        for listed in path.parent.glob("*excluded_timestamps*.csv")
        for key_frame in ava.read_exclusions(listed)
    }
    films: dict[str, dict[int, _Second]] = defaultdict(dict)
    for row, (name, second), box in ava.ava_rows(path, mistakes):
        if (name, second) in excluded:
            continue
        seen = films[name].get(second) or films[name].setdefault(second, _Second(row))
        if box:
            with mistakes:
                if (number := int(box[4])) not in names:
                    raise row.error(f"the label map has no class {number}")
                person = row.integer(7, "the person", least=0) if row.cells[7:] else _UNKNOWN
                place = seen.places.setdefault((*box[:4], person), len(seen.places))
                seen.actions.append((place, number))
    # A label map may list classes that these rows never use, and that could not be learned.
    used = {n for seconds in films.values() for seen in seconds.values() for _, n in seen.actions}
    columns = {number: raw.column(names[number]) for number in sorted(used)}
    folders = [top / name for top in (path.parent, path.parent / "..") for name in _VIDEO_FOLDERS]
    for name, seconds in films.items():
        with mistakes:
            if (found := find_video(folders, name)) is None:
                first = next(iter(seconds.values())).row
                raise first.error(f"there is no video {name} beside the file, or in videos/")
            raw.videos.append(_video(found.resolve(), seconds, columns))
    mistakes.raise_any()
    return raw


def _label_map(path: Path) -> dict[int, str]:
    maps = [ava.read_label_map(each) for each in sorted(path.parent.glob("*.pbtxt"))]
    names = max(maps, key=len)
    if any(each.items() - names.items() for each in maps) and len(names) != ava.CLASS_COUNT:
        raise ActedgeError(f"The label maps (.pbtxt) beside {path} disagree. Keep one.")
    if names.keys() == ava.EVALUATED_IDS:
        # The challenge's map leaves out 20 rare classes that the annotations do use.
        return ava.official_names()
    return names


def _video(path: Path, seconds: dict[int, _Second], columns: dict[int, int]) -> LabelledVideo:
    video = open_video(path, ava.FRAMES_FPS)
    duration_s = video.duration_s or math.inf
    offset_s, last = ava.cut_offset_s(min(seconds), duration_s), max(seconds)
    if last - offset_s > duration_s:
        raise seconds[last].row.error(f"{path} is {duration_s:.0f} s long and has no second {last}")
    size = np.array(video.size_hw[::-1] * 2, np.float32)
    keyframes = []
    for second, seen in sorted(seconds.items()):
        people = np.array(list(seen.places), np.float64).reshape(-1, 5)
        actions = np.zeros((len(people), len(set(columns.values()))), bool)
        for place, number in seen.actions:
            actions[place, columns[number]] = True
        boxes, tracks = people[:, :4].astype(np.float32).clip(0, 1) * size, people[:, 4].astype(int)
        no_joints = np.empty((len(people), 0, 3), np.float32)
        who = None if _UNKNOWN in tracks else tracks
        keyframes.append(Keyframe(float(second - offset_s), boxes, actions, no_joints, tracks=who))
    return LabelledVideo(path, video.size_hw, keyframes, fps_of(video))
