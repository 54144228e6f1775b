import gc
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime import Pipeline
from actedge.runtime.config import Config, Rule, SourceConfig
from actedge.runtime.linking.timeline import Timeline
from actedge.runtime.results import Event, FrameResult, People
from actedge.runtime.streams.ticks import TickClock
from support.crowds import crowd
from support.manifests import manifest
from support.replay import ReplayedRules

LABELS = ("fall", "wave")
ZONES = {
    "left": [(0, 0), (0.5, 0), (0.5, 1), (0, 1)],
    "right": [(0.5, 0), (1, 0), (1, 1), (0.5, 1)],
}
seeds = st.integers(0, 2**32 - 1)


def frame(index, rows, labels=LABELS, fps=10, source="hall"):
    """Rows are (track, x of the feet, a score for each label), in a picture 1000 wide."""
    rows = np.array(rows, np.float32).reshape(-1, 2 + len(labels))
    boxes = rows[:, 1:2] * np.float32([1, 0, 1, 0]) + np.float32([-20, 400, 20, 500])
    sure = np.full(len(rows), 0.3, np.float32)
    joints = np.empty((len(rows), 0, 3), np.float32)
    people = People(rows[:, 0].astype(np.int64), boxes, sure, joints, rows[:, 2:], labels)
    return FrameResult(source, index, index / fps, (500, 1000), people)


def event_rules(labels=LABELS, **rules):
    config = Config(sources={"hall": SourceConfig(url="hall.mp4", zones=ZONES)}, rules=rules)
    return ReplayedRules(config, labels, manifest())


def play(ticks, labels=LABELS, fps=10, **rule):
    """Each event, after the time at which it came."""
    rules = event_rules(labels, only=Rule(**rule))
    results = [frame(index, rows, labels, fps) for index, rows in enumerate(ticks)]
    results[-1] = replace(results[-1], is_last=True)
    return [(r.time_s, event) for r in map(rules.replay, results) for event in r.events]


def times(delivered):
    return [(event.type, event.time_s) for _, event in delivered]


def falling(*runs):
    return [[(7, 100, score, 0)] for score, ticks in runs for _ in range(ticks)]


@given(st.floats(0.05, 0.95), st.sampled_from([-0.02, 0.02]))
def test_the_threshold_decides_on_either_side_of_the_linker_s(threshold, excess):
    delivered = play(falling((0, 5), (threshold + excess, 12), (0, 9)), threshold=threshold)
    assert times(delivered) == ([("start", 0.5), ("end", 1.6)] if excess > 0 else [])
    for _, event in delivered:
        assert event.score == pytest.approx(threshold + excess)
        assert (event.rule, event.label, event.track, event.zone) == ("only", "fall", 7, None)


@pytest.mark.parametrize("threshold", [0.1, 0.4, 0.95])
def test_a_certain_action_is_reported_as_soon_at_any_threshold(threshold):
    delivered = play(falling((0, 5), (1, 4), (0, 1), (1, 4), (0, 9)), threshold=threshold)
    assert times(delivered) == [("start", 0.5), ("end", 1.3)]
    assert delivered[0][0] == 0.6


@pytest.mark.parametrize("score", [0.42, 1.0])
def test_a_minimum_duration_beyond_the_delay(score):
    assert not play(falling((score, 29), (0, 20)), min_duration_s=3)
    delivered = play(falling((0, 5), (score, 30), (0, 20)), min_duration_s=3)
    assert times(delivered) == [("start", 0.5), ("end", 3.4)]
    assert delivered[0][0] == 3.4


def test_a_person_who_waves_across_two_zones():
    ticks = [[(1, 405 + 10 * t, 0, 0.9)] for t in range(30)]
    found = [(e.type, e.zone, e.time_s) for _, e in play(ticks, zones=["left", "right"])]
    assert found == [
        ("start", "left", 0),
        ("start", "right", 1.0),
        ("end", "left", 1.2),
        ("end", "right", 2.9),
    ]


@given(seeds)
def test_standing_on_the_edge_is_one_event(seed):
    xs = [499, *np.random.default_rng(seed).uniform(490, 515, 6).repeat(5)]
    delivered = play([[(1, x, 0.9, 0)] for x in xs], zones=["left"])
    assert times(delivered) == [("start", 0), ("end", 3.0)]


def test_one_person_leaving_as_another_enters_is_two_events():
    ticks = [[(1, 480 + 5 * t, 0.9, 0), (2, 550 - 5 * t, 0.9, 0)] for t in range(20)]
    assert [e.track for _, e in play(ticks, zones=["left"]) if e.type == "start"] == [1, 2]


@pytest.mark.parametrize(("labels", "wanted"), [((), None), (LABELS, ["person"])])
def test_presence_needs_no_label(labels, wanted):
    rules = event_rules(labels, here=Rule(labels=wanted, zones=["right"]))
    rows = [(1, 100, *[0] * len(labels)), (2, 900, *[0] * len(labels))]
    (event,) = [e for t in range(9) for e in rules.replay(frame(t, rows, labels)).events]
    assert (event.type, event.track, event.label, event.zone) == ("start", 2, "person", "right")


def test_rules_keep_to_their_sources_and_labels():
    rules = event_rules(
        falls=Rule(labels=["fall"]),
        waves=Rule(labels=["wave"], sources=["hall"]),
        zoned=Rule(labels=["fall"], zones=["left"]),
    )
    results = [frame(t, [(1, 9, 1, 1)], source=s) for t in range(5) for s in ("hall", "yard")]
    assert [(e.source, e.rule, e.label) for r in results for e in rules.replay(r).events] == [
        ("hall", "falls", "fall"),
        ("hall", "waves", "wave"),
        ("hall", "zoned", "fall"),
        ("yard", "falls", "fall"),
    ]


def test_going_offline_ends_events_first_and_they_get_the_time_of_day():
    rules = event_rules(only=Rule())
    results = [replace(frame(t, [(1, 9, 1, 0)]), unix_s=1000 + t / 10) for t in range(5)]
    results[0].events.extend([Event("online", "hall", 0), Event("start", "hall", 0, 1, "wave")])
    offline = Event("offline", "hall", 3, reason="stalled", unix_s=5)
    results.append(replace(frame(30, []), is_frame=False, events=[offline], unix_s=1003))
    results.append(replace(frame(40, []), is_frame=False, size_hw=(0, 0)))
    events = [event for result in results for event in rules.replay(result).events]
    assert [event.type for event in events] == ["online", "start", "end", "offline"]
    assert [event.unix_s for event in events] == pytest.approx([1000, 1000, 1000.4, 5], abs=1e-6)


def test_without_rules_the_linker_s_events_pass():
    result = replace(frame(0, [(1, 9, 1, 1)]), events=[Event("start", "hall", 0, 1, "wave", 1)])
    assert event_rules().replay(result).events == result.events


@given(seeds, st.sampled_from([4, 10, 25]))
def test_an_empty_rule_gives_the_linker_s_events(seed, fps):
    ticks = list(crowd(seed, 25, 2))
    timeline, clock = Timeline("hall", LABELS, manifest().linking, 10), TickClock(10, 2)
    for index, rows in enumerate(ticks):
        ticked = clock.advance(index / fps, (500, 1000)).ticks
        timeline.add(index, index / fps, frame(index, rows).people, ticked)
    timeline.close_tubes()
    assert [replace(event, rule=None) for _, event in play(ticks, fps=fps)] == timeline.take()[1]


@given(seeds, st.floats(0.05, 0.95), st.sampled_from([0, 0.2, 1.2]))
def test_every_start_has_one_end_whatever_interrupts_it(seed, threshold, min_duration_s):
    rule = Rule(threshold=threshold, min_duration_s=min_duration_s, zones=list(ZONES))
    rules, rng, running, index = event_rules(only=rule), np.random.default_rng(seed), Counter(), 0
    for step, rows in enumerate(crowd(seed, 40, 2, left=425)):
        index += rng.choice([1, 3, 50], p=[0.9, 0.08, 0.02])
        result = replace(frame(index, rows), is_frame=rng.random() > 0.03, is_last=step == 39)
        for event in rules.replay(result).events:
            running[event.track, event.label, event.zone] += 1 if event.type == "start" else -1
            assert min(running.values()) >= 0 and event.time_s <= result.time_s
        if result.is_last or not result.is_frame:
            assert not running.total()


@given(seeds)
def test_no_rule_depends_on_another(seed):
    rules = {
        "falls": Rule(labels=["fall"], threshold=0.7),
        "anyone": Rule(labels=["person"], zones=list(ZONES), min_duration_s=1.2),
        "all": Rule(),
    }
    results = [frame(index, rows) for index, rows in enumerate(crowd(seed, 40, 2, left=425))]

    def told(rules):
        replayed = map(event_rules(**rules).replay, results)
        return Counter((result.frame, event) for result in replayed for event in result.events)

    assert told(rules) == sum((told({name: rule}) for name, rule in rules.items()), Counter())


def test_a_config_file_through_the_pipeline(starter_bundle, scene_clip, tmp_path):
    (tmp_path / "site.toml").write_text(
        f"""
        [sources.hall]
        url = '{scene_clip}'
        zones.floor = [[0, 0.6], [1, 0.6], [1, 1], [0, 1]]
        zones.ceiling = [[0, 0], [1, 0], [1, 0.1], [0, 0.1]]
        [rules.staying]
        labels = ["person"]
        zones = ["floor", "ceiling"]
        min_duration_s = 2
        """
    )
    with Pipeline(starter_bundle, threads=1, config=tmp_path / "site.toml") as pipeline:
        events = [event for result in pipeline.run() for event in result.events]
    assert [event.type for event in events] == ["start", "start", "end", "end"]
    assert {(e.source, e.rule, e.zone) for e in events} == {("hall", "staying", "floor")}


@pytest.mark.slow
def test_memory_is_constant_with_one_endless_event_and_ever_new_people():
    rules, used, endless = event_rules(only=Rule(zones=["left"])), [], []
    tracemalloc.start()
    try:
        for t in range(6000):
            result = rules.replay(
                frame(t, [(0, 9, 0.9, 0), (1 + t // 8, 99 + t // 8 % 6 * 60, 0, 1)])
            )
            endless += [event.type for event in result.events if event.track == 0]
            if t % 1024 == 1000:
                gc.collect()
                used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert endless == ["start"]
    assert used[-1] < used[1] + 30_000  # Keeping every box and time would add 120 kB.
