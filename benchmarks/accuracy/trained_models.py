"""YOLOX-nano and MoveNet Lightning, calibrated on indoor and sports clips and tested on others."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from actedge.evaluate.datasets.coco import read_coco_keypoints
from actedge.evaluate.keypoints import oks
from actedge.evaluate.parity.agreement import Agreement
from actedge.evaluate.parity.recording import Reservoir
from actedge.export import Recipe, load_recipe
from actedge.runtime.geometry import area
from actedge.runtime.results import Floats, Image
from actedge.runtime.video import ImageSequence, VideoFile

from ..console import TableRow
from .contenders import Contender, contenders

_RECIPE = Path(__file__).with_name("yolox_movenet.toml")
_CROPS = 500


def yolox_recipe(data: Path, *settings: str) -> Recipe:
    weights = f"detector.weights={data / 'models/yolox_nano.onnx'}"
    return load_recipe(_RECIPE, [weights, "pose=false", *settings])


def yolox(data: Path, folder: Path) -> list[TableRow]:
    fp32, *others = contenders(
        yolox_recipe(data, "precision=int8"), _footage(data), folder, ["detector"]
    )
    agreements = [Agreement() for _ in others]
    for video in _demo_videos(data):
        for expected, *found in zip(*(each.run(video) for each in (fp32, *others)), strict=True):
            for agreement, result in zip(agreements, found, strict=True):
                agreement.add_people(expected.people, result.people)
    return [
        each.row()
        | {"FP32's boxes kept": f"{a.people_matched.mean:.2%} of {a.people_matched.count}"}
        for each, a in zip(others, agreements, strict=True)
    ]


def movenet(data: Path, folder: Path) -> list[TableRow]:
    recipe = load_recipe(
        _RECIPE,
        [
            f"detector.weights={data / 'models/yolox_nano.onnx'}",
            f"pose.weights={data / 'models/movenet_lightning.onnx'}",
            "detector.precision=fp32",
            "pose.precision=int8",
        ],
    )
    everyone = contenders(recipe, _footage(data), folder, ["pose"])
    crops = Reservoir(_CROPS)
    for video in _demo_videos(data):
        for result in everyone[0].run(video):
            for box in result.people.boxes_xyxy:
                crops.offer((result.picture, box[None]))
    expected = [_pose(everyone[0], picture.image, box) for picture, box in crops.items]
    rows = []
    for each in everyone:
        agreement = Agreement()
        for (picture, box), joints in zip(crops.items, expected, strict=True):
            agreement.add_keypoints(joints, _pose(each, picture.image, box), area(box))
        against_fp32 = f"{agreement.keypoint_oks.mean:.4f} on {agreement.keypoint_oks.count} crops"
        true_oks = f"{_labelled_oks(each, data / 'images'):.4f}"
        rows.append(
            each.row() | {"OKS, 12 labelled people": true_oks, "OKS against FP32": against_fp32}
        )
    return rows


def _labelled_oks(contender: Contender, images: Path) -> float:
    truth = read_coco_keypoints(images / "person_keypoints.json")
    files = {image.id: images / image.file_name for image in truth.images}
    similarities = []
    for person in (person for person in truth.annotations if person.is_scored):
        (frame,) = ImageSequence(files[person.image_id])
        x, y, width, height = person.bbox
        found = _pose(contender, frame.image, np.array([[x, y, x + width, y + height]], np.float32))
        similarities.append(oks(found, np.reshape(person.keypoints, found.shape), person.area))
    return float(np.mean(similarities))


def _pose(contender: Contender, image: Image, boxes: Floats) -> Floats:
    return contender.chain.estimate_pose(image, boxes)


def _footage(data: Path) -> list[Path]:
    return [*sorted(data.glob("actions/gmdcsa24/s[123]_*.mp4")), data / "actions/ucf101_24"]


def _demo_videos(data: Path) -> list[VideoFile]:
    return [VideoFile(path) for path in sorted((data / "videos/demo").iterdir())]
