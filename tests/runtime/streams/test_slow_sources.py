"""Sources whose frames are seconds or minutes apart."""

from dataclasses import replace

import numpy as np
import pytest

from actedge.runtime import Pipeline, load_config
from actedge.runtime.bundle.settings import TrackingSettings
from actedge.runtime.config import Config, Rule
from actedge.runtime.outputs.status import Status
from actedge.runtime.people.tracking import Tracker
from actedge.runtime.streams.ticks import TickClock
from actedge.runtime.video import ArraySource
from actedge.scenes import Scene
from support.manifests import manifest

SCENE = Scene(1, duration_s=4, people=1)
THERE = SCENE.render(2.0)
EMPTY = np.full_like(THERE, 128)


@pytest.fixture(scope="module")
def pipeline(starter_bundle):
    with Pipeline(starter_bundle, "onnxruntime") as pipeline:
        yield pipeline


def watch(pipeline, images, interval_s, **rule):
    pipeline.config = Config(rules={"there": Rule(labels=["person"], **rule)})
    frames = [(index * interval_s, image) for index, image in enumerate(images)]
    return list(pipeline.run(ArraySource("porch", lambda: iter(frames))))


def events(results):
    return [(event.type, event.time_s) for result in results for event in result.events]


@pytest.mark.parametrize("interval_s", [0.5, 1, 2.5, 10, 86_400])
def test_a_person_rule_keeps_to_the_clock_at_any_frame_rate(pipeline, interval_s):
    images = [THERE] * 13
    results = watch(pipeline, images, interval_s, min_duration_s=min(10 * interval_s, 86_400))
    assert events(results) == [("start", 0), ("end", 12 * interval_s)]
    told_s = next(result.time_s for result in results if result.events)
    assert told_s == min(10 * interval_s, 86_400)


def test_one_still_is_a_sighting_but_no_long_stay(pipeline):
    images = [EMPTY, EMPTY, THERE, EMPTY, EMPTY, EMPTY, EMPTY]
    assert events(watch(pipeline, images, 60)) == [("start", 120), ("end", 120)]
    assert events(watch(pipeline, images, 60, min_duration_s=30)) == []


def test_one_still_that_misses_someone_does_not_end_their_stay(pipeline):
    images = [THERE] * 6 + [EMPTY] + [THERE] * 7
    assert events(watch(pipeline, images, 2.5, min_duration_s=30)) == [("start", 0), ("end", 32.5)]


def test_someone_who_moves_between_stills_is_one_person():
    tracker = Tracker(TrackingSettings(), 10, 0.5)
    for x in (0, 120, 20, 150):
        boxes = np.float32([[x, 0, x + 30, 100], [900 - x, 0, 930 - x, 100]])
        assert tracker.update(boxes, np.float32([0.9, 0.9]), ticks=21).tolist() == [0, 1]
    far = np.float32([[450, 0, 480, 100]])
    assert tracker.update(far, np.float32([0.9]), ticks=5).tolist() == [2]


def test_a_pause_is_a_gap_that_is_unusual_for_the_source():
    clock = TickClock(10, reset_gap_s=2.0, adapts=True)
    steps = [clock.advance(time_s, (9, 9)) for time_s in (0, 5, 11, 15, 1000, 1005)]
    assert [step.fresh for step in steps] == [True, False, False, False, True, False]
    assert max(step.ticks for step in steps) == 21


def test_a_rate_too_low_for_actions_is_told_at_once(pipeline, caplog):
    status = Status(["porch"], stuck_s=30)
    first, second = watch(pipeline, [THERE] * 3, 2.5)[:2]
    status.write(first)
    assert status.health()["health"] == "ok"
    status.write(second)
    assert (status.health()["health"], status.health()["too_slow"]) == ("degraded", ["porch"])
    assert caplog.text.count("porch gives a frame every 2.5 s") == 1
    status.write(replace(second, too_slow=False))
    assert status.health() == {"health": "ok", "offline": [], "failing_outputs": []}


def test_a_hiccup_is_not_a_low_rate(pipeline):
    times = [0, 0.1, 0.2, 1.7, 1.8, 1.9, 9, 9.1]
    source = ArraySource("porch", lambda: ((time_s, THERE) for time_s in times))
    assert not any(result.too_slow for result in pipeline.run(source))


def test_a_config_sets_tracking(tmp_path):
    (tmp_path / "site.toml").write_text("[tracking]\nreset_gap_s = 20\n")
    tracking = load_config(tmp_path / "site.toml").apply(manifest()).tracking
    assert tracking == TrackingSettings(reset_gap_s=20)
