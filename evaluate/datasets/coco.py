"""COCO's keypoint annotations, and its keypoint AP from pycocotools."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from ...common.errors import ActedgeError
from ...common.files import read_text
from ...runtime.results import Floats
from ..keypoints import COCO_SIGMAS, PERSON_SHARE_OF_BOX
from .rows import Mistakes

JOINTS = len(COCO_SIGMAS)
_Size = Annotated[float, msgspec.Meta(ge=0)]


class CocoImage(msgspec.Struct):
    id: int
    file_name: str
    width: int | None = None
    height: int | None = None


class CocoPerson(msgspec.Struct):
    image_id: int
    bbox: tuple[float, float, _Size, _Size] = (0, 0, 0, 0)
    area: _Size = 0
    keypoints: list[float] = []
    iscrowd: int | bool = 0

    def complete(self, joints: int) -> None:
        """Fill in what the file leaves out."""
        self.keypoints = self.keypoints or [0.0] * (3 * joints)
        if self.labelled_joints and not any(self.bbox[2:]):
            points = np.reshape(self.keypoints, (joints, 3))
            xy = points[points[:, 2] > 0, :2]
            width, height = np.ptp(xy, axis=0).clip(1).tolist()
            self.bbox = (float(xy[:, 0].min()), float(xy[:, 1].min()), width, height)
        self.area = self.area or PERSON_SHARE_OF_BOX * self.bbox[2] * self.bbox[3]

    @property
    def labelled_joints(self) -> int:
        return sum(flag > 0 for flag in self.keypoints[2::3])

    @property
    def is_scored(self) -> bool:
        return self.labelled_joints > 0 and not self.iscrowd


class CocoKeypoints(msgspec.Struct):
    images: list[CocoImage]
    annotations: list[CocoPerson]


def read_coco_keypoints(path: Path, joints: int | None = JOINTS) -> CocoKeypoints:
    """With `joints` as None, everyone must have as many as the first person."""
    try:
        coco = msgspec.json.decode(read_text(path), type=CocoKeypoints, strict=False)
    except msgspec.DecodeError as error:
        raise ActedgeError(f"{path} is not a COCO file of keypoints: {error}.") from error
    image_ids = {image.id for image in coco.images}
    if len(image_ids) < len(coco.images):
        raise ActedgeError(f"{path} gives one id to several images.")
    mistakes = Mistakes()
    joints = joints or next((len(p.keypoints) // 3 for p in coco.annotations if p.keypoints), 0)
    for index, person in enumerate(coco.annotations):
        with mistakes:
            where = f"{path}, annotations[{index}]"
            if person.image_id not in image_ids:
                raise ActedgeError(f"{where}: no image has id {person.image_id}.")
            if len(person.keypoints) not in (0, 3 * joints):
                raise ActedgeError(
                    f"{where}.keypoints: {joints} joints take {3 * joints} values, "
                    f"not {len(person.keypoints)}."
                )
            person.complete(joints)
    mistakes.raise_any()
    if not any(person.is_scored for person in coco.annotations):
        raise ActedgeError(f"{path} holds nobody with labelled keypoints.")
    return coco


def keypoint_ap(
    truth: CocoKeypoints, image_ids: Sequence[int], keypoints: Floats
) -> tuple[float, float, float]:
    """AP over OKS 0.5 to 0.95, at 0.5 and at 0.75, of [N, joints, 3] people in those images.

    A person is ranked by the mean score of their joints.
    """
    from pycocotools.cocoeval import COCOeval  # Of the `eval` extra, which training does without.

    found = [
        {"image_id": image_id, "keypoints": joints.ravel().tolist(), "score": joints[:, 2].mean()}
        for image_id, joints in zip(image_ids, keypoints, strict=True)
    ]
    true = [
        {**msgspec.structs.asdict(person), "num_keypoints": person.labelled_joints}
        for person in truth.annotations
    ]
    # Areas only sort people into sizes, which are not reported; pycocotools needs one all the same.
    for person, joints in zip(found, keypoints, strict=True):
        person["area"] = float(np.ptp(joints[:, :2], axis=0).prod())
    with redirect_stdout(io.StringIO()):  # pycocotools prints as it goes.
        evaluation = COCOeval(_index(truth, true), _index(truth, found), "keypoints")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    overall, at_50, at_75 = evaluation.stats[:3].tolist()
    return overall, at_50, at_75


def _index(truth: CocoKeypoints, people: list[dict[str, Any]]) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = {
        "images": [{"id": image.id} for image in truth.images],
        "categories": [{"id": 1}],
        # Numbered afresh, because pycocotools takes a match with id 0 for no match.
        "annotations": [{**p, "id": n, "category_id": 1} for n, p in enumerate(people, 1)],
    }
    coco.createIndex()
    return coco
