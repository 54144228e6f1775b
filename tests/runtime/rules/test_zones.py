import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.results import People
from actedge.runtime.rules.zones import Occupancy, anchors_xy, polygon_fault


def person(box):
    none = np.empty((1, 0), np.float32)
    return People(np.array([1]), np.float32([box]), np.ones(1, np.float32), none, none, ())


@pytest.mark.parametrize(
    ("box", "anchor"),
    [
        ((0, 0, 40, 100), (20, 100)),
        ((0, 0, 60, 60), (30, 60)),
        ((0, 0, 60, 40), (30, 30)),
        ((0, 70, 100, 100), (50, 85)),
        ((5, 5, 5, 5), (5, 5)),
    ],
)
def test_the_anchor_rises_from_the_feet_as_someone_lies_down(box, anchor):
    assert anchors_xy(np.float32([box])).tolist() == [list(anchor)]


@given(st.integers(0, 2**32 - 1), st.integers(4, 30))
def test_any_outline_around_a_point_is_a_zone_that_holds_it(seed, count):
    rng = np.random.default_rng(seed)
    angles = (np.arange(count) + rng.uniform(0, 0.9, count)) * 2 * np.pi / count
    corners = 0.5 + rng.uniform(0.1, 0.45, (count, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    zone = [tuple(corner) for corner in corners[:: rng.choice([-1, 1])]]
    assert polygon_fault(zone) is None and polygon_fault([*zone, zone[0]]) is None
    for box, inside in [((310, 100, 330, 180), True), ((0, 0, 2, 5), False)]:
        assert Occupancy([zone], 1).update(person(box), (360, 640), 0).tolist() == [[inside]]


def test_feet_below_the_picture_are_on_its_edge():
    occupancy = Occupancy([[(0, 0.5), (1, 0.5), (1, 1), (0, 1)]], 1)
    assert occupancy.update(person((10, 100, 50, 400)), (241, 427), 0).all()
