import numpy as np
import pytest

from actedge.train.data.pseudo_labels import PseudoLabels, Unusable, actors, on_ticks

TICKS = np.arange(10)


def seen(*people):
    """Each person is their ticks, the left of their box and its size."""
    rows = sorted((t, track, x, size) for track, (ts, x, size) in enumerate(people) for t in ts)
    ticks, tracks, x, size = np.array(rows, np.int64).reshape(-1, 4).T
    boxes = np.stack([x, 0 * x, x + size, size], axis=1).astype(np.float32)
    return PseudoLabels(TICKS / 10, ticks, tracks, boxes, np.ones(len(x)), np.zeros((len(x), 0, 3)))


@pytest.mark.parametrize(
    ("people", "who", "expected"),
    [
        ([(TICKS, 0, 20), (TICKS, 100, 50)], "", [{1}]),  # One is in the background.
        ([(TICKS, 0, 50), (range(2), 100, 100)], "", [{0}]),  # One passes the lens.
        ([(range(4), 0, 50), (range(6, 10), 20, 50), (TICKS, 200, 20)], "", [{0, 1}]),  # Broken.
        ([(range(6), 0, 50), (range(6, 10), 300, 50)], "", [{0}]),  # Someone else, far away.
        ([(TICKS, 100, 50), (TICKS, 0, 45)], "left", [{1}]),
        ([(TICKS, 100, 50), (TICKS, 0, 45)], "right", [{0}]),
        ([(TICKS, 100, 50), (TICKS, 0, 45), (range(2), 300, 50)], "all", [{0}, {1}]),
        ([(TICKS, 100, 50), (TICKS, 0, 45), (TICKS, 300, 10)], "pair", [{0}, {1}]),
    ],
)
def test_who_a_label_belongs_to(people, who, expected):
    detections = seen(*people)
    assert [set(detections.tracks[rows]) for rows in actors(detections, TICKS, who)] == expected


@pytest.mark.parametrize(
    ("people", "who", "reason"),
    [
        ([], "", "nobody"),
        ([(TICKS, 100, 50), (TICKS, 0, 45)], "", "equally prominent"),
        ([(TICKS, 100, 50)], "left", "two people"),
        ([(TICKS, 100, 50), (TICKS, 0, 45), (TICKS, 200, 45)], "pair", "equally prominent"),
    ],
)
def test_a_label_is_never_guessed(people, who, reason):
    with pytest.raises(Unusable, match=reason):
        actors(seen(*people), TICKS, who)


def test_a_missed_tick_holds_the_last_pose():
    times_s = np.array([1.0, 1.11, 1.39, 1.5])
    assert on_ticks(times_s, np.arange(4), (1.0, 1.5), 10).tolist() == [0, 1, 1, 1, 2, 3]
