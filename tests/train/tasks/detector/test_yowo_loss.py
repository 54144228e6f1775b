from math import exp, log

import pytest
import torch

from actedge.export.stages.detector_heads import YowoHead
from actedge.train.tasks.detector.losses import NO_LABEL, YowoLoss

ANCHORS = [(1.0, 1.0), (1.0, 2.0)]
SHARES = [0.5, 0.25, 0.1]
# In cells: centred on (1.5, 0.75), 1 wide and 1.5 high. Its IoU is 2/3 and 3/4 with the anchors.
PERSON = [32.0, 0, 64, 48]
PADDING = [0.0, 0, 0, 0]


def blank():
    """Two rows of three cells. Each slot predicts its anchor, in the middle of its cell."""
    return torch.zeros(1, len(ANCHORS) * (5 + 3), 2, 3)


def terms(raw, boxes, actions, exclusive=3):
    loss = YowoLoss(ANCHORS, exclusive, SHARES)
    return loss(raw, torch.tensor([boxes]), torch.tensor([actions]).float())


def test_a_worked_case():
    # The owner predicts y from -0.5 to 1.5, at IoU 3/4. The cell's other slot has IoU 2/3 and is
    # ignored. The ten others have at most 2/5, and should say 0.
    assert {k: v.item() for k, v in terms(blank(), [PERSON], [[0, 1, 0]]).items()} == pytest.approx(
        {
            "box": 0.5 * (0.25**2 / 2 + log(1.5 / 2) ** 2 / 2),
            "confidence": 0.5 * (5 * (0.5 - 0.75) ** 2 + 10 * 0.5**2),
            "class": exp(-0.25) * (2 / 3) ** 2 * log(3),
        }
    )


def test_a_large_error_in_size_costs_linearly():
    raw = blank()
    raw[0, 8 + 2, 0, 1] = 3
    gain = terms(raw, [PERSON], [[1, 0, 0]])["box"] - terms(blank(), [PERSON], [[1, 0, 0]])["box"]
    assert gain.item() == pytest.approx(0.5 * (3 - 0.5))


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ([1, 0, 1], exp(-0.5) * 0.5**2 * log(2) + exp(-0.1) * 0.2**2 * -log(0.8)),
        ([0, 0, 0], exp(-0.9) * 0.8**2 * -log(0.2)),
        ([NO_LABEL] * 3, 0),
    ],
)
def test_the_multi_label_form_has_a_softmax_and_then_sigmoids(actions, expected):
    raw = blank()
    raw[0, 8 + 7, 0, 1] = log(4)
    assert terms(raw, [PERSON], [actions], exclusive=2)["class"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("box", "actions", "is_person"),
    [(PADDING, [0, 0, 0], False), (PERSON, [0, 0, 0], False), (PERSON, [NO_LABEL] * 3, True)],
)
def test_with_one_label_a_person_who_does_nothing_is_background(box, actions, is_person):
    found = terms(blank(), [box], [actions])
    assert found["class"] == 0
    assert (found["box"] > 0) == is_person
    assert (found["confidence"] == 0.5 * 12 * 0.5**2) != is_person


def test_the_first_of_two_people_keeps_a_slot_and_padding_takes_none():
    boxes = torch.tensor([[PADDING, [0, 0, 1, 1], [0.1, 0, 1, 1], [2, 0, 3, 2]]])
    _, person, cell, anchor = YowoLoss(ANCHORS, 3, SHARES).assign(boxes, rows=2, columns=3)
    assert (person.tolist(), cell.tolist(), anchor.tolist()) == ([1, 3], [[0, 0], [2, 1]], [0, 1])


def test_its_minimum_is_what_the_exported_head_reads_as_the_truth():
    boxes, actions = [[60, 2, 90, 60], [4.0, 30, 36, 60]], [[0, 1, 1], [1, 0, 0]]
    raw = blank().requires_grad_()
    optimiser = torch.optim.Adam([raw], 0.1, betas=(0.8, 0.9))
    for _ in range(120):
        optimiser.zero_grad()
        sum(terms(raw, boxes, actions, exclusive=2).values()).backward()
        optimiser.step()
    _, found, scores, labels = YowoHead((64, 96), ANCHORS, 3, exclusive=2)(raw.detach())
    sure = scores > 0.7
    assert torch.allclose(found[sure] * torch.tensor([96, 64] * 2), torch.tensor(boxes), atol=1.5)
    assert (labels[sure] > 0.5).int().tolist() == actions
