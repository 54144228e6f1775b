import json

import numpy as np
import pytest
from pycocotools.cocoeval import COCOeval

from actedge.common.errors import ActedgeError
from actedge.evaluate.datasets.coco import keypoint_ap, read_coco_keypoints
from actedge.evaluate.keypoints import oks, pck


def test_oks_equals_that_of_pycocotools():
    rng = np.random.default_rng(0)
    truth = np.dstack([rng.uniform(0, 100, (5, 17, 2)), rng.integers(0, 3, (5, 17))])
    found, areas = truth + rng.normal(0, 6, truth.shape), rng.uniform(500, 9000, 5)
    reference = COCOeval(iouType="keypoints")
    reference._gts[0, 0] = [
        {"keypoints": joints.ravel(), "area": area, "bbox": [0, 0, 1, 1]}
        for joints, area in zip(truth, areas, strict=True)
    ]
    reference._dts[0, 0] = [{"keypoints": joints.ravel(), "score": 1} for joints in found]
    np.testing.assert_allclose(oks(found[:, None], truth, areas), reference.computeOks(0, 0))


def test_oks_with_other_joints_and_with_none():
    truth = np.zeros((2, 2, 2))
    found = truth + np.array([[0, 0], [2, 2]])
    assert oks(found, truth, 100.0, sigmas=0.1) == pytest.approx([(1 + np.exp(-1)) / 2] * 2)
    visible = np.array([[True, False], [False, False]])
    np.testing.assert_equal(oks(found, truth, 100.0, visible, 0.1), [1, np.nan])
    assert oks(np.empty((0, 17, 3)), np.empty((0, 17, 3)), np.empty(0)).shape == (0,)


def test_pck_counts_labelled_joints_up_to_the_threshold():
    truth = np.array([[[0, 0, 2], [0, 0, 1], [0, 0, 0]]])
    assert pck(np.array([[[3, 4], [3, 5], [0, 0]]]), truth, np.array([10]), 0.5) == 0.5


def test_true_keypoints_of_real_people_score_one(test_data):
    truth = read_coco_keypoints(test_data / "data/images/person_keypoints.json")
    people = [person for person in truth.annotations if person.is_scored]
    keypoints = np.float32([person.keypoints for person in people]).reshape(12, 17, 3)
    assert keypoint_ap(truth, [person.image_id for person in people], keypoints) == (1, 1, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keypoints": [1] * 48}, r"annotations\[0\]\.keypoints"),
        ({"bbox": [0, 0, -1, 1]}, r"annotations\[0\]\.bbox"),
        ({"image_id": 2}, "no image has id 2"),
        ({"iscrowd": 1}, "nobody"),
    ],
)
def test_mistakes_in_coco_files(tmp_path, change, message):
    person = {"image_id": 1, "bbox": [0, 0, 9, 9], "area": 50, "keypoints": [1] * 51, **change}
    text = json.dumps({"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [person]})
    (tmp_path / "a.json").write_text(text, encoding="utf-8-sig")
    with pytest.raises(ActedgeError, match=message):
        read_coco_keypoints(tmp_path / "a.json")
