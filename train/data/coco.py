"""COCO keypoints: photographs with boxes and joints, and no actions."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import numpy as np
import PIL.Image
from PIL.ExifTags import Base

from ...common.errors import ActedgeError
from ...evaluate.datasets.coco import CocoImage, CocoPerson, read_coco_keypoints
from ...evaluate.datasets.rows import Mistakes
from .dataset import Dataset, Keyframe, LabelledVideo


def read_coco(path: Path) -> Dataset:
    coco = read_coco_keypoints(path, joints=None)
    by_image = defaultdict(list)
    for person in coco.annotations:
        if not person.iscrowd:
            by_image[person.image_id].append(person)
    images = [image for image in coco.images if image.id in by_image]
    raw, mistakes = Dataset(), Mistakes()
    if unlabelled := len(coco.images) - len(images):
        raw.skipped.append(f"{path}: {unlabelled} images in which nobody is labelled")
    folder = _image_folder(path, [image.file_name.replace("\\", "/") for image in images])
    for image in images:
        with mistakes:
            raw.videos.append(_photograph(path, folder, image, by_image[image.id]))
    mistakes.raise_any()
    return raw


def _image_folder(path: Path, names: list[str]) -> Path:
    """`annotations/person_keypoints_train2017.json` has its images in `train2017/`."""
    part = path.stem.rpartition("_")[2]
    for top in (path.parent, path.resolve().parent.parent):
        for folder in (top, top / part, top / "images" / part, top / "images"):
            if any((folder / name).is_file() for name in names[:20]):
                return folder
    raise ActedgeError(
        f"{path} names images such as {names[0]}, which are not beside it, or in a folder "
        f"images/ or {part}/ there or one level up."
    )


def _photograph(
    path: Path, folder: Path, image: CocoImage, people: list[CocoPerson]
) -> LabelledVideo:
    file = folder / image.file_name.replace("\\", "/")
    if not file.is_file():
        raise ActedgeError(f"{path}, image {image.id}: there is no file {file}.")
    size_hw = _size_hw(file)
    if image.height and image.width and size_hw != (image.height, image.width):
        raise ActedgeError(
            f"{path}, image {image.id}: {file} is {size_hw[1]}x{size_hw[0]}, "
            f"but it was annotated at {image.width}x{image.height}."
        )
    boxes = np.array([person.bbox for person in people], np.float32)
    boxes[:, 2:] += boxes[:, :2]
    keypoints = np.array([p.keypoints for p in people], np.float32).reshape(len(people), -1, 3)
    # A hidden joint (flag 1) has a position too.
    keypoints[..., 2] = keypoints[..., 2] > 0
    no_actions, known = np.zeros((len(people), 0), bool), np.zeros(len(people), bool)
    return LabelledVideo(file, size_hw, [Keyframe(0.0, boxes, no_actions, keypoints, known)])


def _size_hw(file: Path) -> tuple[int, int]:
    """From the header alone: decoding all of COCO would take minutes."""
    try:
        with PIL.Image.open(file) as image:
            is_turned = image.getexif().get(Base.Orientation) in (5, 6, 7, 8)
            return (image.width, image.height) if is_turned else (image.height, image.width)
    except (OSError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise ActedgeError(f"Cannot read the image {file}: {error}.") from error
