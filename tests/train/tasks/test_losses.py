import math

import pytest
import torch
from torch import nn

from actedge.train.optimiser import Optimiser
from actedge.train.task import Schedule
from actedge.train.tasks.detector.losses import (
    NO_LABEL,
    assign_cells,
    decode_boxes,
    detection_loss,
    grid_cells,
)
from actedge.train.tasks.pose import simcc_loss

CELLS = grid_cells((64, 96), (8, 16, 32))
LEFT, RIGHT, PADDING = [6.0, 10, 30, 58], [52.0, 34, 92, 54], [0.0, 0, 0, 0]


def blank():
    return torch.zeros(1, len(CELLS), 1 + 3 + 4)


def predict(raw, cells, box):
    box = torch.tensor(box)
    raw[0, cells, -4:-2] = ((box[:2] + box[2:]) / 2 - CELLS[cells, :2]) / CELLS[cells, 2:]
    raw[0, cells, -2:] = ((box[2:] - box[:2]) / CELLS[cells, 2:]).log()


def owners(raw, boxes):
    actions = torch.tensor([[[1.0, 0, 0]] * len(boxes)])
    return assign_cells(raw, CELLS, torch.tensor([boxes]), actions)[0]


def total(raw, boxes, actions):
    return sum(detection_loss(raw, CELLS, boxes, actions).values())


def minimise(start, loss_of):
    """Fit the raw outputs themselves."""
    holder = nn.ParameterList([start.flatten()])
    optimiser, losses = Optimiser(holder, Schedule(150, 1, 0.1)), []
    for step in range(1, 151):
        optimiser.zero_grad()
        losses.append(loss_of(holder[0].view_as(start)))
        losses[-1].backward()
        optimiser.set_rate(step)
        optimiser.step()
    assert losses[-1] < losses[0]
    return holder[0].detach().view_as(start)


def test_cells_run_by_level_then_row():
    assert CELLS[[0, 1, 12, 96, -1]].tolist() == [
        [4, 4, 8],
        [12, 4, 8],
        [4, 12, 8],
        [8, 8, 16],
        [80, 48, 32],
    ]


def test_everyone_gets_a_cell_even_between_cell_centres_and_padding_gets_none():
    tiny = [40.5, 0.5, 43, 3]
    assert set(owners(blank(), [LEFT, PADDING, RIGHT, tiny]).tolist()) == {-1, 0, 2, 3}
    assert set(owners(blank(), [PADDING]).tolist()) == {-1}


def test_better_predictions_earn_more_cells():
    raw, good = blank(), [49, 50, 61, 62]
    before = (owners(raw, [LEFT]) == 0).sum()
    predict(raw, good, LEFT)
    after = owners(raw, [LEFT]) == 0
    assert after[good].all()
    assert after.sum() > before


def test_a_contested_cell_goes_to_the_person_it_fits_best():
    raw, beside = blank(), [9.0, 10, 33, 58]
    predict(raw, [50], beside)
    assert owners(raw, [LEFT])[50] == 0
    assert owners(raw, [LEFT, beside])[50] == 1


@pytest.mark.parametrize(("box", "teaches_boxes"), [(LEFT, True), (PADDING, False)])
def test_unlabelled_people_and_empty_rooms_teach_no_class(box, teaches_boxes):
    raw = blank().requires_grad_()
    total(raw, torch.tensor([[box]]), torch.full((1, 1, 3), float(NO_LABEL))).backward()
    assert raw.grad[..., 0].any()
    assert not raw.grad[..., 1:-4].any()
    assert raw.grad[..., -4:].any() == teaches_boxes


def test_the_detection_loss_leads_to_the_right_boxes_and_labels():
    boxes, actions = torch.tensor([[LEFT, RIGHT]]), torch.tensor([[[0.0, 0, 1], [1, 1, 0]]])
    raw = minimise(blank(), lambda raw: total(raw, boxes, actions))[0]
    sure = raw[:, 0].sigmoid() > 0.7
    person = (CELLS[sure, 0] > 40).long()
    assert set(person.tolist()) == {0, 1}
    assert torch.allclose(decode_boxes(raw, CELLS)[sure], boxes[0, person], atol=1.5)
    assert torch.equal(raw[sure, 1:-4] > 0, actions[0, person] > 0)


def test_the_detection_loss_of_a_worked_case():
    # Two cells of stride 32, each predicting itself. The person is the first's top three quarters.
    cells, raw = grid_cells((32, 64), (32,)), torch.zeros(1, 2, 8)
    raw[0, 0, :4] = torch.tensor([math.log(4), math.log(3), math.log(3), 9])
    boxes, actions = torch.tensor([[[0.0, 0, 32, 24]]]), torch.tensor([[[1.0, 0, NO_LABEL]]])
    terms = {name: term.item() for name, term in detection_loss(raw, cells, boxes, actions).items()}
    assert terms == pytest.approx(
        {
            "box": 5 * (1 - 0.75),
            "confidence": -0.75 * math.log(0.8) - 0.25 * math.log(0.2) - math.log(0.5),
            "class": -math.log(0.75) - math.log(0.25),
        }
    )


def test_simcc_peaks_at_the_joint_and_scores_doubt_below_the_visibility_threshold():
    # The first joint is always at bin 50. The second could be anywhere.
    bins = torch.stack([torch.full((32,), 50.0), torch.linspace(3, 188, 32)], 1)
    logits = minimise(
        torch.zeros(2, 192), lambda x: simcc_loss(x.expand(32, -1, -1), bins, torch.ones(32, 2))
    )
    assert logits[0].argmax() == 50
    assert 0.5 < logits[0].max() < 1
    assert logits[1].max() < 0.3
