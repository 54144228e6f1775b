"""CVAT's XML for video: who is a person, and what they do."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element

import numpy as np

from ...common.errors import ActedgeError
from ...evaluate.datasets.rows import Mistakes
from ...runtime.geometry import iou
from ...runtime.keypoints.frame import boxes_around
from ...runtime.people.skeleton.layouts import COCO17_JOINTS
from ...runtime.results import Floats
from ...runtime.video.find import VIDEO_SUFFIXES
from .cvat_tracks import Shape, in_view, last_shapes_stay, read_shapes, read_xml, row_of
from .dataset import Dataset, Keyframe, LabelledVideo
from .footage import Video, find_video, fps_of, frame_times_s, open_video

_PERSON = re.compile(
    r"(person|people|human|ped|pedestrian|bystander|adult|worker|patient|player|skeleton|pose)s?"
    r"|body|(wo)?m[ae]n|child(ren)?",
    re.IGNORECASE,
)
# Street scenes box these beside the people.
_THING = re.compile(
    r"(car|vehicle|truck|bus|bicycle|motorcycle|traffic[ _-]?(light|sign)|crosswalk)s?",
    re.IGNORECASE,
)
_ACTION = re.compile(r"action|activit|behavio|gesture|pose|posture|state", re.IGNORECASE)
_NOT_ACTIONS = {"occluded", "truncated", "difficult", "crowd", "iscrowd", "is_crowd", "ignore"}
_NO_ACTION, _NOT_SET = "none", ("", "__undefined__")
# Shapes of different labels that overlap this much are one person. A box round a skeleton's joints
# is tighter than one round the body.
_SAME_BOX_IOU, _SAME_SKELETON_IOU = 0.7, 0.3


@dataclass
class _Person:
    track: int
    box_xyxy: Floats
    keypoints: Floats | None
    labels: set[str]
    actions: set[int] = field(default_factory=set)
    known: bool = False


def read_cvat(path: Path) -> Dataset:
    root = read_xml(path)
    tracks = root.findall("track")
    if not tracks:
        raise ActedgeError(f"{path} has no tracks. Export the task as `CVAT for video 1.1`.")
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise ActedgeError(f"{path} is a project of several videos. Export each of its tasks.")
    raw, mistakes = Dataset(), Mistakes()
    things = set(filter(_THING.fullmatch, (track.get("label", "") for track in tracks)))
    raw.skipped += [f"{path}: `{label}` is no person and no action" for label in sorted(things)]
    tracks = [track for track in tracks if track.get("label") not in things]
    joints = _joint_names(path, root)
    shapes = [
        read_shapes(path, track, joints[track.get("label", "")], mistakes) for track in tracks
    ]
    with mistakes:
        video = open_video(_video_path(path, root))
        scale = _scale(path, root, video)
    mistakes.raise_any()
    times_s = frame_times_s(video)
    frames = _frames(path, root, len(times_s))
    for track, listed in zip(tracks, shapes, strict=True):
        if not listed:
            raw.skipped.append(f"{path}, line {row_of(path, track).line}: no boxes or skeletons")
        elif (last := max((s.frame for s in listed if not s.outside), default=0)) >= len(times_s):
            problem = f"the track reaches frame {last}, but {video.name} has {len(times_s)} frames"
            mistakes.add(row_of(path, track).error(problem))
    mistakes.raise_any()

    people, is_exhaustive = _people(tracks, shapes, frames, raw)
    if is_exhaustive and people:
        # With everyone boxed whatever they do, a gap between tracks is an empty scene.
        people = {f: people.get(f, []) for f in range(min(people), max(people) + 1, frames.step)}
    count = max(map(len, joints.values()), default=0)
    keyframes = [
        _keyframe(times_s[frame], people[frame], len(raw.labels), count, scale)
        for frame in sorted(people)
    ]
    if keyframes:
        raw.videos.append(LabelledVideo(Path(video.name), video.size_hw, keyframes, fps_of(video)))
    return raw


def _people(
    tracks: list[Element], shapes: list[list[Shape]], frames: range, raw: Dataset
) -> tuple[dict[int, list[_Person]], bool]:
    """Each frame's people, and whether a label stands for a person and not for an action."""
    labels = [track.get("label", "") for track in tracks]
    described = {
        label
        for label, listed in zip(labels, shapes, strict=True)
        if any(_ACTION.search(name) for shape in listed for name in shape.attributes)
    }
    persons = described | set(filter(_PERSON.fullmatch, labels))
    # Where actions have tracks of their own, a person in none of them does none.
    has_action_tracks = not persons.issuperset(labels)
    people: dict[int, list[_Person]] = defaultdict(list)

    def precedence(number: int) -> tuple[bool, bool]:
        """A person's box stands, and other shapes join it."""
        return not any(s.is_box for s in shapes[number][:1]), labels[number] not in persons

    stays = last_shapes_stay(shapes, frames.step)
    for number in sorted(range(len(tracks)), key=precedence):
        label = labels[number]
        for shape in in_view(shapes[number], frames, stays[number]):
            person = _person_for(people[shape.frame], shape, label, number)
            actions, known = _actions(shape.attributes)
            actions += [] if label in persons else [label]
            person.actions.update(map(raw.column, actions))
            person.known |= known or (has_action_tracks and label not in described)
    return people, bool(persons)


def _person_for(present: list[_Person], shape: Shape, label: str, track: int) -> _Person:
    keypoints = None if shape.is_box else shape.points
    box = shape.points.ravel() if keypoints is None else boxes_around(keypoints)
    others = [p for p in present if label not in p.labels and (shape.is_box or p.keypoints is None)]
    overlaps = [float(iou(box, other.box_xyxy)) for other in others]
    if max(overlaps, default=0) < (_SAME_BOX_IOU if shape.is_box else _SAME_SKELETON_IOU):
        present.append(_Person(track, box, keypoints, {label}))
        return present[-1]
    person = others[int(np.argmax(overlaps))]
    person.labels.add(label)
    person.keypoints = person.keypoints if keypoints is None else keypoints
    return person


def _actions(attributes: dict[str, str]) -> tuple[list[str], bool]:
    """The actions that attributes give, and whether any of them speaks of actions at all."""
    actions, known = [], False
    for name, value in attributes.items():
        if value.casefold() in ("true", "false"):
            if name.casefold() not in _NOT_ACTIONS:
                known = True
                actions += [name] if value.casefold() == "true" else []
        elif _ACTION.search(name) and value not in _NOT_SET:
            known = True
            actions += [] if value.casefold() == _NO_ACTION else [value]
    return actions, known


def _keyframe(
    time_s: float, people: list[_Person], labels: int, joints: int, scale: Floats
) -> Keyframe:
    actions = np.zeros((len(people), labels), bool)
    keypoints = np.zeros((len(people), joints, 3), np.float32)
    for place, person in enumerate(people):
        actions[place, list(person.actions)] = True
        keypoints[place] = 0 if person.keypoints is None else person.keypoints
    keypoints[..., :2] *= scale
    boxes = np.array([p.box_xyxy for p in people], np.float32).reshape(-1, 4) * np.tile(scale, 2)
    known, tracks = (
        np.array([p.known for p in people], bool),
        np.array([p.track for p in people], int),
    )
    return Keyframe(time_s, boxes, actions, keypoints, known, tracks)


def _joint_names(path: Path, root: Element) -> dict[str, list[str]]:
    """By the skeleton's label. Points with COCO's names are put in COCO's order."""
    joints = defaultdict(list)
    for label in root.iterfind("meta/*/labels/label[parent]"):
        joints[label.findtext("parent", "")].append(label.findtext("name", ""))
    joints.pop("", None)
    for names in joints.values():
        spelled = {re.sub(r"[ -]", "_", name.casefold()): name for name in names}
        if spelled.keys() == set(COCO17_JOINTS):
            names[:] = [spelled[name] for name in COCO17_JOINTS]
    if len({len(names) for names in joints.values()}) > 1:
        raise ActedgeError(f"The skeletons in {path} differ in their number of points.")
    return joints


def _video_path(path: Path, root: Element) -> Path:
    source = PureWindowsPath(root.findtext("meta//source", "").strip())
    folders = [path.parent, path.parent / "videos"]
    for name in filter(None, (source.stem, path.stem, "images")):
        if found := find_video(folders, name):
            return found
    # The export of a job does not name its video.
    beside = [each for each in path.parent.iterdir() if each.suffix.lower() in VIDEO_SUFFIXES]
    if source.name or len(beside) != 1:
        raise ActedgeError(
            f"{path} needs its video beside it, as {source.name or path.stem + '.mp4'}."
        )
    return beside[0]


def _number(path: Path, root: Element, place: str, default: int) -> int:
    if (element := root.find(place)) is None:
        return default
    return row_of(path, element)._replace(cells=[element.text or ""]).integer(0, element.tag, 0)


def _scale(path: Path, root: Element, video: Video) -> Floats:
    """From the annotated video's pixels to those of this copy, as x and y."""
    height, width = video.size_hw
    drawn = [
        _number(path, root, f"meta//original_size/{side}", size) or size
        for side, size in (("width", width), ("height", height))
    ]
    if (drawn[0] - drawn[1]) * (width - height) < 0:
        raise ActedgeError(
            f"{path} was drawn at {drawn[0]}x{drawn[1]}, "
            f"but {video.name} plays at {width}x{height}."
        )
    return np.array([width / drawn[0], height / drawn[1]], np.float32)


def _frames(path: Path, root: Element, count: int) -> range:
    step = re.search(r"step\s*=\s*([1-9]\d*)", root.findtext("meta//frame_filter", ""))
    last = _number(path, root, "meta//stop_frame", count)
    return range(0, min(last + 1, count), int(step[1]) if step else 1)
