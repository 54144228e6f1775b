"""The skeleton pickles of PYSKL and MMAction2."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import ActedgeError
from ...common.files import read_text
from ...evaluate.datasets.pickles import read_pickle
from ...evaluate.datasets.rows import Mistakes
from ...runtime.keypoints.frame import is_3d
from .dataset import Dataset, SkeletonClip

_NTU_HW = (1080, 1920)
_MOST_PEOPLE = 2
_MOST_CLASSES = 10_000


def read_pyskl(path: Path, split: str, labels: Sequence[str] | None) -> Dataset:
    """The clips of `split`, or else of the training split. `labels` may name the classes."""
    contents: Any = read_pickle(path)
    entries = contents.get("annotations") if isinstance(contents, dict) else contents
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ActedgeError(f"{path} is not a PYSKL pickle: it has no list of `annotations`.")
    wanted = _members(path, contents.get("split") if isinstance(contents, dict) else None, split)
    names = _class_names(path) or labels
    raw, mistakes = Dataset(), Mistakes()
    for index, entry in enumerate(entries):
        name = str(entry.get("frame_dir", entry.get("filename", index)))
        if wanted is not None and name not in wanted:
            continue
        where = f"{path}, annotations[{index}] ({name})"
        try:
            clip = _clip(entry, name, len(names) if names else _MOST_CLASSES)
        except KeyError as error:
            mistakes.add(ActedgeError(f"{where}: it has no {error}."))
        except (TypeError, ValueError) as error:
            mistakes.add(ActedgeError(f"{where}: {error}."))
        else:
            if clip.keypoints.size:
                raw.clips.append(clip)
            else:
                raw.skipped.append(f"{where}: nobody is in it")
    mistakes.raise_any()
    count = max((clip.label + 1 for clip in raw.clips), default=0)
    for number, name in enumerate(names or [f"class {number}" for number in range(count)]):
        if raw.column(name) != number:
            raise ActedgeError(f"The classes of {path} include {name!r} twice.")
    return raw


def _members(path: Path, splits: object, chosen: str) -> set[str] | None:
    """None for a file without splits."""
    if not isinstance(splits, dict) or not splits:
        if chosen:
            raise ActedgeError(f"{path} has no splits, so leave out #{chosen}.")
        return None
    found = [name for name in splits if (name == chosen if chosen else "train" in str(name))]
    if len(found) != 1:
        raise ActedgeError(
            f"{path} has the splits {', '.join(map(str, splits))}. "
            f"Name one, as in {path}#{[*found, *splits][0]}."
        )
    return set(map(str, np.ravel(splits[found[0]]).tolist()))


def _class_names(path: Path) -> list[str]:
    for listed in (path.with_suffix(".txt"), path.with_name("labels.txt")):
        if listed.is_file():
            return [line.strip() for line in read_text(listed).splitlines() if line.strip()]
    return []


def _clip(entry: dict[str, Any], name: str, classes: int) -> SkeletonClip:
    label = entry["label"]
    if not isinstance(label, int) or not 0 <= label < classes:
        raise ValueError(f"the label must be one number from 0 to {classes - 1}, not {label!r:.40}")
    keypoints = np.asarray(entry["keypoint"], np.float32)
    if keypoints.ndim != 4 or keypoints.shape[3] not in (2, 3):
        raise ValueError(f"`keypoint` is {keypoints.shape}, not (people, frames, joints, 2 or 3)")
    if keypoints.shape[3] == 2:
        scores = np.asarray(entry.get("keypoint_score", keypoints.any(axis=3)), np.float32)
        if scores.shape != keypoints.shape[:3]:
            raise ValueError(f"`keypoint_score` is {scores.shape}, not {keypoints.shape[:3]}")
        keypoints = np.concatenate([keypoints, scores[..., None]], axis=3)
    keypoints[~np.isfinite(keypoints).all(axis=3)] = 0
    size = entry.get("img_shape", _NTU_HW) if is_3d(keypoints.shape[2]) else entry["img_shape"]
    height, width = np.asarray(size, np.int64).tolist()[:2]
    if min(height, width) < 1:
        raise ValueError(f"`img_shape` must be a height and a width, not {height} and {width}")
    people = keypoints[keypoints.any(axis=(1, 2, 3))][:_MOST_PEOPLE]
    return SkeletonClip(people, (height, width), label, name)
