"""Each published protocol as one call: a pipeline, a folder of data and its annotations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from ..common.errors import ActedgeError
from ..common.files import replacing
from ..runtime.keypoints.file import SUFFIXES as KEYPOINT_SUFFIXES
from ..runtime.pipeline import Pipeline
from ..runtime.results import Floats
from ..runtime.video import ImageSequence
from .average_precision import MeanAP
from .datasets import ava, coco, ucf
from .datasets.clips import read_clip_labels, read_skeletons
from .datasets.rows import spelled_as
from .datasets.videos import find_videos, refuse_missing
from .keypoints import oks, pck
from .scoring import (
    DetectionScores,
    Recording,
    record,
    relink_as_published,
    require_labels,
    score_recordings,
)
from .tubes import ActionTube

PCK_THRESHOLD = 0.05  # of the longer side of the person's box
_ALL_JHMDB_VIDEOS = 928

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class AvaScores:
    videos: int
    key_frames: int
    frame_map: MeanAP  # of every detection, as YOWOv2 and MMAction2 score it
    frame_map_top50: MeanAP  # of each key frame's best 50, as ActivityNet's script scores it


@dataclass(frozen=True)
class PoseScores:
    images: int
    people: int
    ap: float
    ap_50: float
    ap_75: float
    mean_oks: float
    pck: float


@dataclass(frozen=True)
class ClipScores:
    clips: int
    top1: float
    top1_by_label: dict[str, float]


def evaluate_ucf24(
    pipeline: Pipeline,
    data: Path,
    annotations: Path,
    *,
    split: Path | None = None,
    published_linker: bool = False,
) -> DetectionScores:
    """UCF101-24, on the videos listed in `split` or else on test split 1.

    `annotations` is `finalAnnots.mat` or the `labels/` folder. The folder holds no tubes, so it
    gives no video-mAP.
    """
    if not annotations.is_dir():
        tubes = ucf.read_final_annots(annotations)
        truth = {name: tubes[name] for name in _ucf_videos(tubes, split)}
        return _score_videos(pipeline, data, truth, published_linker, ucf.FRAME_HW)
    if published_linker:
        raise ActedgeError(f"{annotations} holds no tubes to link against. Give finalAnnots.mat.")
    folders = ucf.find_label_folders(annotations)
    truth = {name: ucf.read_frame_labels(folders[name]) for name in _ucf_videos(folders, split)}
    return replace(_score_videos(pipeline, data, truth, published_linker), video_map={})


def evaluate_jhmdb(
    pipeline: Pipeline,
    data: Path,
    annotations: Path,
    *,
    split: Path | None = None,
    published_linker: bool = False,
) -> DetectionScores:
    """J-HMDB from its `labels/` folder, on the videos listed in `split` or else on all."""
    folders = ucf.find_label_folders(annotations)
    if split is None and len(folders) == _ALL_JHMDB_VIDEOS:
        raise ActedgeError(
            f"{annotations} holds all of J-HMDB, training videos included. "
            "Give the split: the list of test videos, such as testlist.txt."
        )
    names = ucf.read_split(split, folders) if split else folders
    truth = {name: [ucf.read_single_tube(folders[name])] for name in names}
    return _score_videos(pipeline, data, truth, published_linker)


def evaluate_ava(
    pipeline: Pipeline,
    data: Path,
    annotations: Path,
    *,
    label_map: Path | None = None,
    exclusions: Path | None = None,
    every_s: int = 1,
) -> AvaScores:
    """AVA's frame-mAP on the key frames whose second is a multiple of `every_s`."""
    if every_s < 1:
        raise ActedgeError(f"Key frames must be at least 1 second apart, not {every_s}.")
    truth = ava.read_ava_csv(annotations)
    annotated = {row[4] for rows in truth.values() for row in rows}
    names = ava.read_label_map(label_map) if label_map else None
    columns = ava.class_columns(pipeline.labels, names, annotated)
    excluded = ava.read_exclusions(exclusions) if exclusions else set()
    seconds = defaultdict(list)
    for name, second in truth:
        if second % every_s == 0 and (name, second) not in excluded:
            seconds[name].append(second)
    if not seconds:
        raise ActedgeError(f"No key frame of {annotations} is left to score.")
    detections: dict[ava.KeyFrameId, tuple[Floats, Floats]] = {}
    for name, path in progress(find_videos(data, seconds).items(), "video"):
        video = ImageSequence(path, ava.FRAMES_FPS) if path.is_dir() else path
        found = ava.detect_key_frames(pipeline.run(video), seconds[name])
        detections.update(zip([(name, second) for second in seconds[name]], found, strict=True))
    every, top50 = (
        ava.ava_map(truth, detections, pipeline.labels, columns, most_rows)
        for most_rows in (None, ava.OFFICIAL_ROWS)
    )
    return AvaScores(len(seconds), len(detections), every, top50)


def evaluate_coco(pipeline: Pipeline, data: Path, annotations: Path) -> PoseScores:
    """The pose stage on COCO's keypoints, given each person's true box."""
    import pycocotools  # noqa: F401  Better to fail now than after the last image.

    truth = coco.read_coco_keypoints(annotations)
    by_image = defaultdict(list)
    for person in truth.annotations:
        if person.is_scored:
            by_image[person.image_id].append(person)
    images = [image for image in truth.images if image.id in by_image]
    refuse_missing(data, [i.file_name for i in images if not (data / i.file_name).is_file()])
    found = []
    for image in progress(images, "image"):
        (frame,) = ImageSequence(data / image.file_name)
        if image.height and image.width and frame.size_hw != (image.height, image.width):
            raise ActedgeError(
                f"{data / image.file_name} is {frame.size_hw[1]}x{frame.size_hw[0]}, "
                f"but it was annotated at {image.width}x{image.height}."
            )
        boxes = np.array([person.bbox for person in by_image[image.id]])
        boxes[:, 2:] += boxes[:, :2]
        found.append(pipeline.estimate_pose(frame.image, boxes))
        if found[-1].shape[1] != coco.JOINTS:
            raise ActedgeError(
                f"The pose stage has {found[-1].shape[1]} joints, not {coco.JOINTS}."
            )
    people = [person for image in images for person in by_image[image.id]]
    keypoints = np.concatenate(found)
    true = np.reshape([person.keypoints for person in people], keypoints.shape)
    return PoseScores(
        len(images),
        len(people),
        *coco.keypoint_ap(truth, [person.image_id for person in people], keypoints),
        float(oks(keypoints, true, np.array([person.area for person in people])).mean()),
        pck(keypoints, true, np.array([max(person.bbox[2:]) for person in people]), PCK_THRESHOLD),
    )


def evaluate_skeletons(pipeline: Pipeline, data: Path, annotations: Path) -> ClipScores:
    """The skeleton stage's top-1 on whole keypoint files. A clip with nobody in it is wrong."""
    labels = pipeline.skeleton_labels
    if not labels:
        raise ActedgeError(f"The bundle {pipeline.bundle.folder} has no skeleton stage.")
    clips = [c._replace(label=spelled_as(c.label, labels)) for c in read_clip_labels(annotations)]
    for clip in clips:
        if clip.label not in labels:
            raise clip.row.error(f"{clip.label!r} is none of the bundle's {', '.join(labels)}")
        if Path(clip.file).suffix.lower() not in KEYPOINT_SUFFIXES:
            raise clip.row.error(
                f"{clip.file} is not a keypoint file; `actedge run --frames` makes one from a video"
            )
        if not (data / clip.file).is_file():
            raise clip.row.error(f"{data / clip.file} does not exist")
    right = defaultdict(list)
    for clip in progress(clips, "clip"):
        people, size_hw = read_skeletons(data / clip.file)
        try:
            top = pipeline.classify_skeletons(people, size_hw).argmax() if len(people) else None
        except ValueError as error:
            raise clip.row.error(f"{clip.file} does not suit the bundle: {error}") from error
        right[clip.label].append(top is not None and labels[top] == clip.label)
    by_label = {label: sum(marks) / len(marks) for label, marks in sorted(right.items())}
    return ClipScores(len(clips), sum(map(sum, right.values())) / len(clips), by_label)


def _ucf_videos(annotated: Collection[str], split: Path | None) -> list[str]:
    if split:
        return ucf.read_split(split, annotated)
    if names := list(filter(ucf.in_ucf_test_split, annotated)):
        return names
    raise ActedgeError("No annotated video is in test split 1 (groups 1 to 7). Give a split.")


def _score_videos(
    pipeline: Pipeline,
    data: Path,
    truth: Mapping[str, list[ActionTube]],
    published_linker: bool,
    annotated_hw: tuple[int, int] | None = None,
) -> DetectionScores:
    labels = {tube.label for tubes in truth.values() for tube in tubes}
    require_labels(pipeline.labels, labels)
    paths = find_videos(data, truth)

    def recordings() -> Iterator[tuple[Recording, list[ActionTube]]]:
        for name, path in progress(paths.items(), "video"):
            recording = record(pipeline.run(path))
            if published_linker:
                recording = replace(recording, tubes=relink_as_published(recording, labels))
            scale = np.tile(
                np.divide(recording.size_hw, annotated_hw or recording.size_hw)[::-1], 2
            )
            yield recording, [replace(t, boxes_xyxy=t.boxes_xyxy * scale) for t in truth[name]]

    return score_recordings(recordings(), published_frames=True)


def writing_predictions(
    predictions: Path | None, annotations: Path
) -> AbstractContextManager[Path | None]:
    """Enter it first, so that a place that cannot be written costs no hours of detection."""
    if not predictions:
        return nullcontext()
    if predictions.exists() and predictions.samefile(annotations):
        raise ActedgeError(f"The predictions would replace {annotations}. Give another name.")
    return replacing(predictions)


def progress(items: Iterable[_Item], unit: str) -> Iterable[_Item]:
    return tqdm(items, "Evaluating", unit=unit, leave=False, disable=None)
