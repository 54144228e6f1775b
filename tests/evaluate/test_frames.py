import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.common.errors import ActedgeError
from actedge.evaluate.frames import ScoredBoxes, TrueBoxes, frame_map
from actedge.runtime.geometry import iou


def score(truth, detections, labels="a", **options):
    """Rows are (frame, label, x1, y1, x2, y2), with a score after the label for detections."""
    truth, found = np.reshape(truth, (-1, 6)), np.reshape(detections, (-1, 7))
    scores = np.eye(len(labels))[found[:, 1].astype(int)] * found[:, 2:3]
    return frame_map(
        TrueBoxes(truth[:, 0].astype(int), truth[:, 2:], truth[:, 1].astype(int)),
        ScoredBoxes(found[:, 0].astype(int), found[:, 3:], scores),
        labels,
        **options,
    )


@pytest.mark.parametrize("threshold", ["0.5", "0.75"])
def test_golden(test_data, threshold):
    golden = json.loads((test_data / "reference/yowo/golden/frame_map.json").read_text())
    names = sorted({*golden["ground_truth"], *golden["detections"]})
    truth, found = (
        [[names.index(name), *row] for name, rows in golden[key].items() for row in rows]
        for key in ("ground_truth", "detections")
    )
    result = score(truth, found, "01234", iou_threshold=float(threshold))
    expected = golden["expected"][threshold]
    assert result.by_label == pytest.approx({k: v["ap"] for k, v in expected["classes"].items()})
    assert result.mean == pytest.approx(expected["mAP"])


@pytest.mark.parametrize(
    ("detections", "pad", "expected"),
    [
        ([], 1, 0),
        ([(0, 0, 0.9, 0, 0, 9, 4)], 1, 1),  # exactly 0.5 when sizes count pixels
        ([(0, 0, 0.9, 0, 0, 9, 4)], 0, 0),
        ([(1, 0, 0.9, 0, 0, 9, 9), (0, 0, 0.8, 0, 0, 9, 9)], 1, 0.5),  # a frame without truth
        ([(0, 0, 0.0, 0, 0, 9, 9)], 1, 0),  # a score of zero is no detection
    ],
)
def test_one_true_box(detections, pad, expected):
    assert score([(0, 0, 0, 0, 9, 9)], detections, pad=pad).mean == expected


def test_no_truth_is_refused():
    with pytest.raises(ActedgeError, match="nothing to score"):
        score([], [(0, 0, 0.9, 0, 0, 9, 9)])


@given(st.integers(0, 2**32 - 1))
def test_equals_matching_one_detection_at_a_time(seed):
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.integers(0, 8, (count, 2))
        return np.c_[corners, corners + 12]

    truth = np.c_[rng.integers(0, 3, 8), np.zeros(8), boxes(8)]
    found = np.c_[rng.integers(0, 4, 20), np.zeros(20), rng.integers(1, 6, 20) / 5, boxes(20)]
    taken, precisions, hits = set(), [], []
    for rank, row in enumerate(sorted(found, key=lambda row: -row[2]), 1):
        overlaps = iou(truth[:, 2:], row[3:], pad=1) * (truth[:, 0] == row[0])
        if overlaps.max() >= 0.5 and overlaps.argmax() not in taken:
            taken.add(overlaps.argmax())
            hits.append(rank - 1)
        precisions.append(len(taken) / rank)
    assert score(truth, found).mean == pytest.approx(sum(max(precisions[i:]) for i in hits) / 8)
