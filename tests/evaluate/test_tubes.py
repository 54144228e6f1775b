import json

import numpy as np
import pytest

from actedge.evaluate.tubes import ActionTube, tube_iou, video_map
from actedge.runtime.linking.published import link_as_published


@pytest.fixture(scope="module")
def golden(test_data):
    return json.loads((test_data / "reference/yowo/golden/video_map.json").read_text())


def from_rows(rows, label="1"):
    return ActionTube(label, int(rows[0][0]) - 1, np.array(rows)[:, 1:])


def still(start, length, x=0, label="wave", score=1.0):
    return ActionTube(label, start, np.tile([x, 0, x + 9, 9], (length, 1)), score)


def test_golden_tube_iou(golden):
    for case in golden["tube_iou"]:
        assert tube_iou(from_rows(case["a"]), from_rows(case["b"])) == pytest.approx(case["iou"])


def test_golden_video_map(golden):
    videos = [
        (
            [from_rows(rows, str(video["gt_class"])) for rows in video["gt_tubes"]],
            [
                ActionTube(label, 0, path[:, :4], path[:, 4].mean())
                for label, frames in video["detections"].items()
                for path in link_as_published(frames)
            ],
        )
        for video in golden["videos"].values()
    ]
    for threshold, expected in golden["expected"].items():
        result = video_map(videos, float(threshold))
        # The published code divides by the number of true tubes plus 1e-5.
        assert list(result.by_label.values()) == pytest.approx(expected["ap"], abs=1e-5)
        assert result.mean == pytest.approx(expected["mAP"], abs=1e-5)


@pytest.mark.parametrize(
    ("other", "expected"),
    [(still(0, 4), 1), (still(2, 4), 1 / 3), (still(3, 4), 0), (still(0, 4, x=5), 1 / 3)],
)
def test_tube_iou(other, expected):
    assert tube_iou(still(0, 4), other) == pytest.approx(expected)


def test_a_tube_may_take_its_second_choice():
    truth = [still(0, 4), still(0, 4, x=2)]
    assert video_map([(truth, [still(0, 4, score=0.9), still(0, 4, score=0.8)])]).mean == 1


def test_tubes_match_only_within_their_video_and_label():
    videos = [
        ([still(0, 4), still(0, 4, label="fall")], [still(0, 4, score=0.5)]),
        ([], [still(0, 4, score=0.9), still(0, 4, label="sit")]),
    ]
    assert video_map(videos).by_label == {"fall": 0, "wave": 0.5}
