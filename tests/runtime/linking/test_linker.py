import tracemalloc
from functools import cache
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.geometry import iou
from actedge.runtime.linking import Linker, LinkSettings
from actedge.runtime.results import People
from support.crowds import crowd

RATE_HZ = 10
seeds = st.integers(0, 2**32 - 1)


def box(x):
    return np.array([x, 0, x + 40, 100], np.float32)


def people(rows, label_count):
    """Rows are (track, x, one score a label...)."""
    rows = np.reshape(rows, (-1, 2 + label_count))
    return People(
        rows[:, 0].astype(np.int64),
        np.array([box(x) for x in rows[:, 1]], np.float32).reshape(-1, 4),
        np.ones(len(rows), np.float32),
        np.empty((len(rows), 0, 3), np.float32),
        rows[:, 2:].astype(np.float32),
        ("label",) * label_count,
    )


def updates(ticks, label_count=1, **settings):
    linker = Linker(LinkSettings(**settings), RATE_HZ, label_count)
    return [*(linker.update(people(rows, label_count)) for rows in ticks), linker.flush()]


def link(ticks, label_count=1, **settings):
    return [tube for update in updates(ticks, label_count, **settings) for tube in update.ended]


def spans(tubes):
    return sorted((tube.track, tube.label, tube.start_tick, tube.end_tick) for tube in tubes)


def alone(*runs):
    """One still person, from runs of (score, ticks); a score of None is a missed detection."""
    return [[] if score is None else [(7, 0, score)] for score, n in runs for _ in range(n)]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(None, 9)], []),
        ([(0.39, 50)], []),
        ([(0.0, 5), (1.0, 10), (0.0, 20)], [(5, 14)]),
        ([(0.41, 50)], [(0, 49)]),  # weak but steady
        ([(0.1, 5), (1.0, 1), (0.1, 20)], []),  # a flicker
        ([(0.9, 9), (0.1, 2), (0.9, 9)], [(0, 19)]),
        ([(0.9, 9), (0.1, 4), (0.9, 9)], [(0, 8), (13, 21)]),
        ([(0.9, 9), (None, 5), (0.9, 9)], [(0, 22)]),
        ([(0.9, 9), (None, 6), (0.9, 9)], [(0, 8), (15, 23)]),
        ([(0.9, 9), (None, 3)], [(0, 8)]),
    ],
)
def test_tubes_are_trimmed_to_the_action(runs, expected):
    assert spans(link(alone(*runs))) == [(7, 0, *span) for span in expected]


@pytest.mark.parametrize(("length", "count"), [(5, 0), (6, 1)])
def test_minimum_duration(length, count):
    assert len(link(alone((1.0, length), (0.0, 20)), min_duration_s=0.6)) == count


def test_a_gap_is_interpolated_even_if_the_boxes_around_it_do_not_overlap():
    ticks = [[] if 5 <= t < 9 else [(1, 15 * t, 0.6 if t < 5 else 1.0)] for t in range(14)]
    (tube,) = link(ticks)
    np.testing.assert_allclose(tube.boxes_xyxy, [box(15 * t) for t in range(14)])
    assert tube.score == pytest.approx(0.8)


@pytest.mark.parametrize(("jump", "count"), [(39, 1), (40, 2)])
def test_no_link_without_overlap(jump, count):
    assert len(link([[(1, 0, 0.9)]] * 9 + [[(1, jump, 0.9)]] * 9)) == count


@pytest.mark.parametrize("hidden", [(), (9, 10, 11)])
def test_crossing_people_do_not_swap(hidden):
    # The single best path would follow whoever scores higher, and swap where they meet.
    ticks = [
        [(1, 5 * t, 1.0 if t < 10 else 0.6), (2, 100 - 5 * t, 0.6 if t < 10 else 1.0)]
        for t in range(21)
    ]
    for t in hidden:
        del ticks[t][1]
    first, second = sorted(link(ticks), key=lambda tube: tube.track)
    assert first.boxes_xyxy[:, 0].tolist() == list(range(0, 101, 5))
    assert second.boxes_xyxy[:, 0].tolist() == list(range(100, -1, -5))


def test_each_label_of_a_person_has_its_own_tube():
    ticks = [[(3, 0, 0.9, 0.9 * (5 <= t < 12), 0.1)] for t in range(20)]
    assert spans(link(ticks, 3)) == [(3, 0, 0, 19), (3, 1, 5, 11)]


def test_tubes_survive_track_ids_that_change_every_tick():
    ticks = [[(2 * t, 2 * t, 0.9), (2 * t + 1, 30 + 2 * t, 0.9)] for t in range(20)]
    tubes = link(ticks)
    assert spans(tubes) == [(0, 0, 0, 19), (1, 0, 0, 19)]
    assert all((np.diff(tube.boxes_xyxy[:, 0]) == 2).all() for tube in tubes)


def test_a_newcomer_doing_something_else_does_not_take_a_tube():
    ticks = [[(1, 0, 0.9)]] * 5 + [[(2, 5, 0.1)]] + [[(1, 0, 0.9), (2, 5, 0.1)]] * 5
    assert spans(link(ticks)) == [(1, 0, 0, 10)]


def test_long_tubes_keep_every_box():
    ticks = [[(1, t, 0.9 * (300 <= t < 800), 0.9)] if t % 256 else [] for t in range(1, 1026)]
    short, long = link(ticks, 2)
    assert short.boxes_xyxy[:, 0].tolist() == list(range(300, 800))
    assert long.boxes_xyxy[:, 0].tolist() == list(range(1, 1026))


def test_flush_forgets_people_and_keeps_counting():
    linker = Linker(LinkSettings(), RATE_HZ, 1)
    for start in (0, 9):
        for rows in alone((0.9, 9)):
            linker.update(people(rows, 1))
        assert spans(linker.flush().ended) == [(7, 0, start, start + 8)]
        assert linker.oldest_tick == start + 9
    assert not linker.flush().ended


def test_memory_does_not_grow():
    linker = Linker(LinkSettings(), RATE_HZ, 1)
    tracemalloc.start()
    try:
        used = []
        for t in range(3 * 256):
            rows = [(0, 0, 0.1), (1, 100, 0.9 * (t % 32 < 16)), (2 + t // 8, t // 8 * 50, 0.9)]
            linker.update(people(rows, 1))
            if t % 256 == 250:
                traces = tracemalloc.take_snapshot().traces
                used.append(sum(a.size for a in traces if a.domain == np.lib.tracemalloc_domain))
    finally:
        tracemalloc.stop()
    assert used[2] <= used[1]


@given(seeds, st.sampled_from([0.5, 0.8, 2.0]), st.sampled_from([0.0, 0.2, 0.5]))
def test_promises_of_the_online_linker(seed, max_delay_s, min_duration_s):
    settings = LinkSettings(max_delay_s=max_delay_s, min_duration_s=min_duration_s)
    linker, delay = Linker(settings, RATE_HZ, 2), max_delay_s * RATE_HZ
    ticks = list(crowd(seed, 40, 2))
    running, used, oldest = set(), set(), 0
    for now in range(len(ticks) + 1):
        update = linker.update(people(ticks[now], 2)) if now < len(ticks) else linker.flush()
        for tube in update.ended:
            running.remove((tube.label, tube.track, tube.start_tick))
            assert tube.start_tick >= oldest
            assert now - (tube.end_tick + 1) <= delay
            assert len(tube.boxes_xyxy) == tube.end_tick + 1 - tube.start_tick
            assert len(tube.boxes_xyxy) >= min_duration_s * RATE_HZ
            assert tube.boxes_xyxy[0, 0] in ticks[tube.start_tick][:, 1].astype(np.float32)
            assert tube.boxes_xyxy[-1, 0] in ticks[tube.end_tick][:, 1].astype(np.float32)
            assert (iou(tube.boxes_xyxy[1:], tube.boxes_xyxy[:-1]) > 0).all()
            boxes = {(tube.label, t, b[0]) for t, b in enumerate(tube.boxes_xyxy, tube.start_tick)}
            assert not boxes & used
            used |= boxes
        for tube in update.started:
            assert now - tube.start_tick <= delay
            assert (tube.label, tube.track, tube.start_tick) not in running
            running.add((tube.label, tube.track, tube.start_tick))
        assert linker.oldest_tick >= oldest
        oldest = linker.oldest_tick
    assert used
    assert not running


@given(seeds)
def test_a_delay_that_is_never_reached_gives_the_offline_tubes(seed):
    ticks = list(crowd(seed, 20, 2))
    online, offline = (link(ticks, 2, max_delay_s=delay_s) for delay_s in (2.1, None))
    np.testing.assert_equal([vars(tube) for tube in online], [vars(tube) for tube in offline])


@given(seeds)
def test_labels_of_tracked_people_are_linked_independently(seed):
    ticks = [np.c_[rows[:, 0] % 4, rows[:, 1:]] for rows in crowd(seed, 15, 2)]
    ticks = [np.c_[rows[:, 0], rows[:, 1] + 1000 * rows[:, 0], rows[:, 2:]] for rows in ticks]
    one_by_one = [
        (track, label, start, end)
        for label in range(2)
        for track, _, start, end in spans(link([rows[:, [0, 1, 2 + label]] for rows in ticks]))
    ]
    assert spans(link(ticks, 2)) == sorted(one_by_one)


def best_by_brute_force(ticks, threshold, cost):
    """Try every set of disjoint tubes. A box is (tick, track, x, score)."""
    boxes = [(t, *row) for t, rows in enumerate(ticks) for row in rows]

    def paper(a, b, overlap):
        return a + b + 0.5 * a * b + overlap

    @cache
    def edge(a, b):
        overlap = float(iou(box(a[2]), box(b[2])))
        rival = paper(threshold, threshold, overlap if a[1] == b[1] else 1)
        return paper(a[3], b[3], overlap) - rival

    @cache
    def may_follow(a, b):
        present = {other[:2] for other in boxes}
        handover = not {(b[0], a[1]), (a[0], b[1])} & present and b[3] > threshold
        allowed = a[1] == b[1] or handover
        return b[0] == a[0] + 1 and abs(a[2] - b[2]) < 40 and allowed

    def worth(tube):
        ends = (edge(tube[0], tube[0]) + edge(tube[-1], tube[-1])) / 2
        return sum(edge(a, b) for a, b in pairwise(tube)) + ends - cost

    def solutions(index, tubes):
        if index == len(boxes):
            yield tubes
            return
        new = boxes[index]
        yield from solutions(index + 1, tubes)
        yield from solutions(index + 1, [*tubes, [new]])
        for i, tube in enumerate(tubes):
            if may_follow(tube[-1], new):
                yield from solutions(index + 1, [*tubes[:i], [*tube, new], *tubes[i + 1 :]])

    best = max(solutions(0, []), key=lambda tubes: sum(map(worth, tubes)))
    return sorted((tube[0][1], 0, tube[0][0], tube[-1][0]) for tube in best)


def assert_optimal(ticks, threshold, smoothing_s):
    cost = max((2 * threshold + threshold**2 / 2) * smoothing_s * RATE_HZ, 0.25)
    settings = {"threshold": threshold, "smoothing_s": smoothing_s}
    tubes = link(ticks, **settings, min_duration_s=0, max_gap_s=0, max_delay_s=None)
    assert spans(tubes) == best_by_brute_force(ticks, threshold, cost)


@given(seeds, st.sampled_from([0.2, 0.4, 0.6]), st.sampled_from([0.0, 0.1, 0.2]))
def test_unlimited_delay_trims_as_brute_force_does(seed, threshold, smoothing_s):
    rng = np.random.default_rng(seed)
    xs = rng.normal(0, 20, 7).cumsum()
    assert_optimal([[(1, x, rng.random())] for x in xs], threshold, smoothing_s)


@given(seeds, st.sampled_from([0.1, 0.2]))
def test_unlimited_delay_chooses_predecessors_as_brute_force_does(seed, smoothing_s):
    rng = np.random.default_rng(seed)
    tracks = [(1, 2), (1, 2), (3,), (4,)]
    ticks = [[(t, rng.uniform(0, 45), rng.uniform(0.3, 1)) for t in ids] for ids in tracks]
    assert_optimal(ticks, 0.4, smoothing_s)


def test_unlimited_delay_survives_toml_and_json():
    settings = msgspec.toml.decode("max_delay_s = inf\nmax_gap_s = 5", type=LinkSettings)
    assert settings.max_delay_s is None
    assert msgspec.json.decode(msgspec.json.encode(settings), type=LinkSettings) == settings


@pytest.mark.parametrize(
    "line",
    ["threshold = 40", "threshold = nan", "max_gap_s = -1", "min_duration_s = 2", "treshold = 0.3"],
)
def test_a_bad_setting_is_named(line):
    with pytest.raises(msgspec.ValidationError, match=line.split()[0]):
        msgspec.toml.decode(line, type=LinkSettings)
