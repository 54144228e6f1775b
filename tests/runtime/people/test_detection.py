import numpy as np

from actedge.runtime.bundle.manifest import DetectorStage
from actedge.runtime.people.detection import select_people


def test_a_crowd_beyond_the_limit_keeps_the_most_certain_and_counts_the_rest():
    stage = DetectorStage(size_hw=(96, 160), labels=[], max_people=3)
    boxes = np.float32([[[x / 5, 0, x / 5 + 0.1, 1] for x in range(5)]])
    for weakest, left_out in [(0.3, 0), (0.5, 2)]:
        scores = np.float32([[weakest, 0.9, weakest, 0.7, 0.8]])
        found = select_people(stage, {"boxes": boxes, "scores": scores}, 0, (96, 160))
        np.testing.assert_allclose(found.scores, [0.9, 0.8, 0.7])
        assert found.left_out == left_out
