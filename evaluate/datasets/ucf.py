"""The annotation files of UCF101-24 and J-HMDB. Videos are named `Class/video`."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ...common.errors import ActedgeError
from ...runtime.video.find import VIDEO_SUFFIXES
from ...runtime.video.images import IMAGE_SUFFIXES
from ..tubes import ActionTube
from .rows import spaced_rows

FRAME_HW = (240, 320)
_LAST_TEST_GROUP = 7
_UCF101_NAME = re.compile(r"\w+/v_\w+_g(?P<group>\d\d)_c\d\d")


def read_final_annots(path: Path) -> dict[str, list[ActionTube]]:
    """Each video's tubes from UCF101-24's `finalAnnots.mat`, in pixels of `FRAME_HW`."""
    from scipy.io import loadmat  # Of the `eval` extra, which the other readers do without.

    try:
        with path.open("rb") as file:
            videos = loadmat(file, squeeze_me=True, struct_as_record=False)["annot"]
    except Exception as error:  # SciPy raises many kinds for a damaged file.
        raise ActedgeError(
            f"Cannot read {path} as a MATLAB file with the variable `annot`: {error}."
        ) from error
    tubes = {}
    for number, video in enumerate(np.atleast_1d(videos), 1):
        try:
            label, _ = video.name.split("/")
            tubes[video.name] = [_mat_tube(label, tube) for tube in np.atleast_1d(video.tubes)]
        except (AttributeError, TypeError, ValueError) as error:
            raise ActedgeError(
                f"{path}, annot({number}): expected a `name` like Class/video and `tubes` with "
                f"sf, ef and boxes ({error})."
            ) from error
    return tubes


def _mat_tube(label: str, tube: Any) -> ActionTube:
    # The file holds 8-bit integers, whose sums would wrap round.
    first, last, boxes = int(tube.sf), int(tube.ef), np.array(tube.boxes, np.float32, ndmin=2)
    if first < 1 or boxes.shape != (last - first + 1, 4):
        raise ValueError(f"frames {first} to {last} have boxes of shape {boxes.shape}")
    boxes[:, 2:] += boxes[:, :2]
    return ActionTube(label, first - 1, boxes)


def find_label_folders(root: Path) -> dict[str, Path]:
    """Each video's folder of frame labels. `root` is `labels/` or the folder that holds it."""
    labels = root / "labels" if (root / "labels").is_dir() else root
    folders = [path for path in sorted(labels.glob("[!.]*/[!.]*")) if path.is_dir()]
    if not folders:
        raise ActedgeError(f"{root} is not a folder of labels like Class/video/00001.txt.")
    return {f"{folder.parent.name}/{folder.name}": folder for folder in folders}


def read_frame_labels(folder: Path) -> list[ActionTube]:
    """One video's boxes in frame order, each a tube of one frame: the files do not say who is who.

    The label is the name of the class's folder.
    """
    boxes = []
    class_id: int | None = None
    for path in folder.glob("[!.]*.txt"):
        if not path.stem.isdecimal() or int(path.stem) < 1:
            raise ActedgeError(f"{path} must be named after its frame, from 00001.txt up.")
        for row in spaced_rows(path):
            row.expect("class x1 y1 x2 y2", 5)
            previous_id, class_id = class_id, row.integer(0, "the class", least=1)
            if previous_id not in (None, class_id):
                raise row.error(
                    f"the video has classes {previous_id} and {class_id}; one is allowed"
                )
            box = np.array([row.box_xyxy(1)], np.float32)
            boxes.append(ActionTube(folder.parent.name, int(path.stem) - 1, box))
    if not boxes:
        raise ActedgeError(f"{folder} holds no frame labels, such as 00001.txt.")
    return sorted(boxes, key=lambda box: box.start_frame)


def read_single_tube(folder: Path) -> ActionTube:
    """The frame labels of a video with one person and no gaps, as J-HMDB has."""
    boxes = read_frame_labels(folder)
    for frame, box in enumerate(boxes, boxes[0].start_frame):
        if box.start_frame != frame:
            problem = "has no box" if box.start_frame > frame else "has several boxes"
            raise ActedgeError(
                f"{folder}: frame {min(frame, box.start_frame) + 1} {problem}, "
                "but J-HMDB has one box on every frame."
            )
    joined = np.concatenate([box.boxes_xyxy for box in boxes])
    return ActionTube(boxes[0].label, boxes[0].start_frame, joined)


def is_ucf101(name: str) -> bool:
    return _UCF101_NAME.fullmatch(name) is not None


def in_ucf_test_split(name: str) -> bool:
    """Whether a video is in test split 1. A name without a group is not UCF101's, and is kept."""
    match = _UCF101_NAME.fullmatch(name)
    return match is None or int(match["group"]) <= _LAST_TEST_GROUP


def read_split(path: Path, annotated: Collection[str]) -> list[str]:
    """The annotated videos that a list names, one a line, by video file, folder or frame file.

    UCF101's own lists also hold videos that were never given boxes, which are passed over.
    """
    chosen: dict[str, None] = {}
    for row in spaced_rows(path):
        row.expect("Class/video", 1, 2)  # UCF101's training lists add the class's number.
        entry = PureWindowsPath(row.cells[0])  # It splits at either kind of slash.
        if entry.suffix.lower() in {".txt", *IMAGE_SUFFIXES}:
            entry = entry.parent
        elif entry.suffix.lower() in VIDEO_SUFFIXES:
            entry = entry.with_suffix("")
        name = f"{entry.parent.name}/{entry.name}"
        if name in annotated:
            chosen[name] = None
        elif not is_ucf101(name):
            raise row.error(f"{row.cells[0]!r} is not the Class/video of an annotated video")
    if not chosen:
        raise ActedgeError(f"{path} names none of the annotated videos.")
    return list(chosen)
