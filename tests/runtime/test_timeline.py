import numpy as np
import pytest

from actedge.runtime import People
from actedge.runtime.linking import LinkSettings
from actedge.runtime.ticks import TickClock
from actedge.runtime.timeline import Timeline


def play(fps, duration_s, acting):
    timeline, clock = Timeline("camera", ("wave",), LinkSettings(), 10), TickClock(10, 2)
    for frame in range(round(duration_s * fps)):
        time_s = frame / fps
        box = np.array([[time_s, 0, time_s + 50, 90]], np.float32)
        score = np.array([[0.9 if acting(time_s + 1e-6) else 0.0]], np.float32)
        people = People(np.array([4]), box, score[0], np.empty((1, 0, 3)), score, ("wave",))
        timeline.add(frame, time_s, people, clock.advance(time_s, (1, 1)).ticks)
    timeline.close_tubes()
    return timeline


@pytest.mark.parametrize("fps", [5, 10, 30, 60])
def test_a_tube_has_one_box_for_each_of_its_frames(fps):
    (tube,), events = play(fps, 4, lambda time_s: 1 <= time_s < 3).take()
    assert (tube.start_frame, tube.end_frame, tube.track) == (fps, 3 * fps - 1, 4)
    assert (tube.start_s, tube.end_s) == (1, (3 * fps - 1) / fps)
    np.testing.assert_allclose(tube.boxes_xyxy[:, 0], np.arange(fps, 3 * fps) / fps, atol=0.1)
    assert [(event.type, event.time_s) for event in events] == [("start", 1), ("end", tube.end_s)]


def test_old_frames_are_forgotten_unless_a_tube_needs_them():
    timeline = play(30, 300, lambda time_s: 10 <= time_s < 100)
    (tube,), _ = timeline.take()
    assert (tube.start_frame, len(tube.boxes_xyxy)) == (300, 2700)
    assert len(timeline._frames) < 1100
