import numpy as np
import pytest

from actedge.evaluate.parity.agreement import Agreement
from actedge.runtime import People, Tube
from actedge.runtime.bundle.settings import Budget
from actedge.runtime.results import Segment


def people(*rows):
    """Each row is (left edge, score, score of the first of two labels)."""
    left, scores, first = np.array(rows, np.float32).reshape(-1, 3).T
    boxes = np.stack([left, 0 * left, left + 100, 0 * left + 100], axis=1)
    joints = np.stack([left, left, 0 * left + 1], axis=1)[:, None].repeat(17, axis=1)
    return People(np.arange(len(rows)), boxes, scores, joints, np.c_[first, 1 - first], ("a", "b"))


@pytest.mark.parametrize(
    ("reference", "other", "matched", "labels"),
    [
        ([], [], (0, 0), (0, 0)),
        ([(0, 0.9, 0.9)], [(14, 0.3, 0.6)], (1, 1), (1, 1)),
        ([(0, 0.9, 0.9)], [(15, 0.9, 0.9)], (0, 1), (0, 0)),  # IoU just under 0.75.
        ([(0, 0.9, 0.9)], [], (0, 1), (0, 0)),
        ([(0, 0.4, 0.9)], [], (0, 0), (0, 0)),  # Never confident.
        ([], [(0, 0.9, 0.9)], (0, 1), (0, 0)),  # Made up.
        ([(0, 0.9, 0.9)], [(0, 0.9, 0.4)], (1, 1), (0, 1)),
        ([(0, 0.9, 0.52)], [(0, 0.9, 0.48)], (1, 1), (0, 0)),  # A tie.
    ],
)
def test_people_and_labels_are_counted(reference, other, matched, labels):
    agreement = Agreement()
    agreement.add_people(people(*reference), people(*other))
    assert (agreement.people_matched.total, agreement.people_matched.count) == matched
    assert (agreement.labels_unchanged.total, agreement.labels_unchanged.count) == labels


def test_the_budget_allows_exactly_its_share():
    agreement = Agreement()
    for _ in range(99):
        agreement.add_people(people((0, 0.9, 0.9)), people((0, 0.9, 0.9)))
    agreement.add_people(people((0, 0.9, 0.9)), people())
    assert agreement.shortfalls(Budget()) == []
    agreement.add_people(people((0, 0.9, 0.9)), people())
    assert agreement.shortfalls(Budget()) == ["people matched 0.980, budget 0.99"]


def test_moved_joints_lower_the_oks():
    agreement = Agreement()
    agreement.add_people(people((0, 0.9, 0.9)), people((3, 0.9, 0.9)))
    assert agreement.keypoint_shift_px.mean == pytest.approx(3 * 2**0.5)
    assert agreement.shortfalls(Budget())[0].startswith("keypoint oks 0.8")


def test_a_tube_that_either_run_lacks_is_a_change():
    def tube(label, start, end):
        return Tube(
            "clip", 0, label, 1, start, end, 0, 0, np.tile([0.0, 0, 9, 9], (end - start + 1, 1))
        )

    agreement = Agreement()
    agreement.add_tubes([tube("a", 0, 9), tube("a", 20, 29)], [tube("a", 1, 9), tube("b", 20, 29)])
    assert (agreement.tubes_unchanged.total, agreement.tubes_unchanged.count) == (1, 3)


def test_a_confident_segment_must_be_half_covered_by_the_other_run():
    def segment(label, start_s, end_s, score=0.9):
        return Segment("clip", "clips", label, score, 0, 0, start_s, end_s)

    kept = [segment("a", 0, 10), segment("cut", 20, 20), segment("doubtful", 30, 40, 0.55)]
    split = [segment("a", 0, 4), segment("a", 5, 10), segment("cut", 20.2, 20.2)]
    agreement = Agreement()
    agreement.add_segments(kept, split)
    assert (agreement.segments_unchanged.mean, agreement.shortfalls(Budget())) == (1, [])
    agreement.add_segments([segment("a", 0, 10)], [segment("b", 0, 10)])
    assert agreement.shortfalls(Budget()) == ["segments unchanged 0.714, budget 0.99"]
