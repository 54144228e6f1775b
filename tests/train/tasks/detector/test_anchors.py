import numpy as np
import pytest

from actedge.train.tasks.detector.anchors import fit_anchors, mean_best_iou


def test_anchors_find_the_clusters_small_and_rare_ones_included():
    centres = np.array([[0.2, 0.3], [0.5, 0.4], [1, 3], [4, 2], [5, 6]], np.float32)
    sizes = centres.repeat([20, 30, 400, 50, 500], axis=0)
    sizes *= np.random.default_rng(1).uniform(0.92, 1.08, sizes.shape)
    assert fit_anchors(sizes, 5) == pytest.approx(centres, rel=0.04)


def test_one_box_gives_five_anchors():
    assert fit_anchors(np.array([[2, 3]], np.float32), 5).tolist() == [[2, 3]] * 5


def test_the_fit_of_a_worked_case():
    anchors, sizes = np.array([[1, 1], [2, 4]], np.float32), np.array([[1, 2], [4, 3]], np.float32)
    assert mean_best_iou(anchors, sizes) == pytest.approx((1 / 2 + 6 / 14) / 2)
