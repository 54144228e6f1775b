"""Starting the next frames before the last have finished changes no result, and no order."""

import time
from itertools import islice

import numpy as np
import pytest

from actedge.runtime import ActedgeError, Pipeline
from actedge.runtime.streams import scheduler as scheduling
from actedge.runtime.video import ArraySource, Frame
from actedge.scenes import Scene


@pytest.fixture(scope="module")
def pipeline(starter_bundle):
    with Pipeline(starter_bundle, "onnxruntime", threads=1) as opened:
        yield opened


def eventful(seed, fps, seconds, pause_s=0.0):
    """People vanish for a moment and for long, and the source starts afresh after a gap."""
    scene = Scene(seed, duration_s=seconds, size_hw=(180, 320), people=2)
    timed = []
    for time_s in scene.times(fps):
        image = scene.render(time_s)
        hidden = 0.9 < time_s < 1.1 or 1.6 < time_s < 2.4
        timed.append((time_s + 100 * (time_s > 2.85), np.zeros_like(image) if hidden else image))

    def frames():
        for index, each in enumerate(timed):
            time.sleep(pause_s * (index % 7 == 0))
            yield each

    return ArraySource(f"scene {seed}", frames)


def plainly(result):
    people = result.people
    arrays = people.tracks, people.boxes_xyxy, people.keypoints, people.actions
    tubes = [(t.track, t.label, t.start_frame, t.end_frame, t.score) for t in result.tubes]
    figures = [array.tolist() for array in arrays]
    return result.source, result.frame, result.is_last, figures, tubes, result.events


def run(pipeline, overlaps, *sources, **options):
    pipeline.chain.overlaps = overlaps
    return pipeline.run(*sources, **options)


@pytest.mark.parametrize("pause_s", [0, 0.02])
def test_results_are_those_of_one_frame_at_a_time(pipeline, pause_s):
    sources = [eventful(1, 10, 4, pause_s), eventful(2, 30, 3.5, pause_s), eventful(3, 4, 4)]
    expected = [plainly(result) for result in run(pipeline, False, *sources, at_once=2)]
    assert sum(len(tubes) for *_, tubes, _ in expected) > 5
    assert [plainly(result) for result in run(pipeline, True, *sources, at_once=2)] == expected


def test_later_frames_are_started_before_a_result_is_given(pipeline):
    for overlaps in False, True:
        before, ahead = pipeline.timings.rows["detector"], []
        for count, _ in enumerate(run(pipeline, overlaps, eventful(1, 10, 1)), 1):
            ahead.append(pipeline.timings.rows["detector"] - before - count)
            time.sleep(0.02)  # For the decoder to get ahead.
        assert max(ahead) in ((1, 2, 3) if overlaps else (0,))


def test_the_frames_before_a_fault_are_given_first(pipeline):
    class Failing:
        name, frame_count = "failing", None

        def __iter__(self):
            for index in range(7):
                yield Frame(index, index / 10, (90, 160), np.zeros((90, 160, 3), np.uint8))
            raise ActedgeError("It broke.")

    results = run(pipeline, True, Failing())
    assert [result.frame for result in islice(results, 7)] == list(range(7))
    with pytest.raises(ActedgeError, match="It broke"):
        next(results)


@pytest.mark.parametrize("stop_at", [5, 8, 9])
def test_a_stop_ends_each_source_once_whatever_is_in_progress(pipeline, stop_at):
    results = []
    for result in run(pipeline, True, eventful(1, 10, 1)):
        results.append(result)
        time.sleep(0.01)
        if result.frame == stop_at:
            pipeline.stop()
    assert [result.is_last for result in results] == [False] * (len(results) - 1) + [True]
    kinds = [event.type for result in results for event in result.events]
    assert kinds.count("start") == kinds.count("end") > 0


def test_latency_leaves_out_the_time_that_the_caller_takes(pipeline, monkeypatch):
    hours = []
    monkeypatch.setattr(scheduling, "perf_counter", lambda: time.perf_counter() + 3600 * len(hours))
    for result in run(pipeline, True, eventful(1, 10, 1)):
        assert result.latency_ms < 3600 * 1000
        hours.append(time.sleep(0.01))
