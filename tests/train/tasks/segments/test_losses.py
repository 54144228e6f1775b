import numpy as np
import pytest
import torch

from actedge.models.actionformer import Predictions
from actedge.train.tasks.segments.losses import (
    Normaliser,
    assign,
    detection_loss,
    feature_loss,
    response_loss,
)
from support.segments import golden
from support.synthetic import uniform


@pytest.mark.parametrize(
    ("name", "weight", "smoothing"),
    [("actionformer_thumos_i3d", 1, 0.0), ("actionformer_anet_tsp", 2, 0.1)],
)
def test_targets_and_losses_are_the_golden_ones(test_data, name, weight, smoothing):
    case = golden(test_data, name)
    classes, steps = case["cls_logits"].shape[1], int(case["padded_length"])
    targets = assign(case["gt_segments"].astype(float), case["gt_labels"], classes, steps, 6)
    np.testing.assert_array_equal(targets.classes, case["target_cls"])
    np.testing.assert_allclose(targets.offsets, case["target_offsets"], atol=1e-4)

    arrays = (case["cls_logits"], case["offsets"], *targets, case["valid"])
    logits, offsets, *truth, valid = (torch.tensor(each).float()[None] for each in arrays)
    positives = Normaliser(float(case["normalizer_before"]))(truth[0], valid)
    focal, diou = detection_loss(Predictions(logits, offsets), *truth, valid, smoothing)
    found = {
        "normalizer_after": positives,
        "cls_loss": focal / positives,
        "reg_loss": diou / positives,
        "final_loss": (focal + weight * diou) / positives,
    }
    for key, value in found.items():
        assert float(value) == pytest.approx(float(case[key]), abs=1e-4), key


def test_a_window_without_actions_is_all_background():
    targets = assign(np.empty((0, 2)), np.empty(0, int), 3, 8, 2)
    assert targets.classes.shape == (12, 3) and not targets.classes.any()


def test_the_top_level_takes_an_action_of_any_length():
    targets = assign(np.array([[-0.5, 63.5]]), np.array([0]), 1, 64, 2)
    assert (np.flatnonzero(targets.classes) - 64).tolist() == [15, 16, 17]


def test_the_response_loss_vanishes_only_where_student_and_teacher_agree():
    teacher = Predictions(uniform((1, 4, 2), 1) * 4 - 2, uniform((1, 4, 2), 2) * 3)
    student = Predictions(teacher.logits.clone(), teacher.offsets.clone())
    student.logits[0, 3] += 1
    student.offsets[0, 3] += 1
    assert response_loss(student, teacher, torch.tensor([[1.0, 1, 1, 0]])) == (0, 0)
    assert min(response_loss(student, teacher, torch.ones(1, 4))) > 0


def test_a_sure_teacher_teaches_as_the_truth_does():
    classes, offsets = torch.tensor([[[1.0, 0], [0, 0]]]), uniform((1, 2, 2), 1) + 1
    student, valid = Predictions(uniform((1, 2, 2), 2), uniform((1, 2, 2), 3)), torch.ones(1, 2)
    taught = response_loss(student, Predictions(classes * 60 - 30, offsets), valid)
    torch.testing.assert_close(taught, detection_loss(student, classes, offsets, valid))


def test_the_feature_loss_ignores_padding():
    features = torch.tensor([[[1.0, 3, 9], [1, 1, 9]]])
    assert feature_loss(features, torch.zeros(1, 2, 3), torch.tensor([[[1.0, 1, 0]]])) == 3
