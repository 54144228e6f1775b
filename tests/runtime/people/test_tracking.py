import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.bundle.settings import TrackingSettings
from actedge.runtime.people.tracking import NO_TRACK, Tracker, match_greedily


def update(tracker, *lefts, score=0.9):
    boxes = np.array([[x, 0, x + 40, 100] for x in lefts], np.float32).reshape(-1, 4)
    return tracker.update(boxes, np.full(len(lefts), score, np.float32)).tolist()


def new_tracker():
    return Tracker(TrackingSettings(max_gap_s=0.5), rate_hz=10, start_score=0.4)


def test_a_track_survives_a_short_gap_but_not_a_long_one():
    for gap, expected in ((5, [0]), (6, [1])):
        tracker = new_tracker()
        update(tracker, 100)
        for _ in range(gap):
            assert update(tracker) == []
        assert update(tracker, 100) == expected


def test_people_who_cross_keep_their_tracks():
    tracker = new_tracker()
    for step in range(30):
        hidden = step in (14, 15, 16)
        lefts = [step * 10] if hidden else [step * 10, 300 - step * 10]
        assert update(tracker, *lefts) == [0, 1][: len(lefts)]


def test_a_weak_detection_continues_a_track_but_starts_none():
    tracker = new_tracker()
    assert update(tracker, 0, score=0.3) == [NO_TRACK]
    assert update(tracker, 0) == [0]
    assert update(tracker, 2, 500, score=0.3) == [0, NO_TRACK]


def test_sources_do_not_share_ids():
    assert update(new_tracker(), 0) == update(new_tracker(), 300) == [0]


@given(st.integers(0, 999), st.integers(0, 7), st.integers(0, 7))
def test_matching_takes_the_best_pair_first(seed, rows, columns):
    affinity = np.random.default_rng(seed).uniform(-0.5, 1, (rows, columns))
    expected = {}
    for row, column in sorted(
        np.argwhere(affinity > 0).tolist(), key=lambda p: -affinity[p[0], p[1]]
    ):
        if row not in expected and column not in expected.values():
            expected[row] = column
    assert match_greedily((*p, a) for p, a in np.ndenumerate(affinity) if a > 0) == expected


def test_matching_ends_when_everything_ties():
    assert match_greedily((*pair, 1) for pair in np.ndindex(3, 2)) == {0: 0, 1: 1}


def test_a_successor_goes_on_with_ids_that_are_taken_after_it_was_made():
    first = new_tracker()
    second = Tracker(TrackingSettings(), 10, 0.4, first.ids)
    assert update(first, 0, 300) + update(second, 0) == [0, 1, 2]
