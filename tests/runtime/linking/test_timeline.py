from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actedge.runtime import People
from actedge.runtime.linking import LinkSettings, linker
from actedge.runtime.linking.timeline import Timeline
from actedge.runtime.streams.ticks import TickClock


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
    assert len(timeline._map.frames) < 1100


def play_live(live, steps, seed):
    """Someone who waves throughout and is often missed, on a camera whose frames get dropped."""
    rng, frame, tubes, events = np.random.default_rng(seed), 0, [], []
    timeline = Timeline("camera", ("wave",), LinkSettings(), 10, live=live)
    clock = TickClock(10, 2)
    for step in range(steps):
        frame += int(rng.choice([1, 2, 5]))
        count = int(step % 7 != 3)
        score = np.full((count, 1), 0.9, np.float32)
        box = np.tile(np.float32([frame % 9, 0, 50, 90]), (count, 1))
        people = People(np.full(count, 4), box, score[:, 0], np.empty((count, 0, 3)), score, ("a",))
        timeline.add(frame, frame / 25, people, clock.advance(frame / 25, (1, 1)).ticks)
        if step == steps - 1:
            timeline.close_tubes()
        for kept, new in zip((tubes, events), timeline.take(), strict=True):
            kept += new
    return timeline, tubes, events


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1))
def test_the_pieces_of_a_live_tube_join_up_to_the_whole(seed):
    with patch.object(linker, "PIECE_S", 2):
        _, pieces, live_events = play_live(True, 100, seed)
    _, (whole,), events = play_live(False, 100, seed)
    assert live_events == events and [event.type for event in events] == ["start", "end"]
    assert len(pieces) > 2
    assert [piece.continues for piece in pieces] == [True] * (len(pieces) - 1) + [False]
    frames = [frame for p in pieces for frame in range(p.start_frame, p.end_frame + 1)]
    assert frames == list(range(whole.start_frame, whole.end_frame + 1))
    assert all(len(p.boxes_xyxy) == p.end_frame + 1 - p.start_frame for p in pieces)
    np.testing.assert_allclose(np.concatenate([p.boxes_xyxy for p in pieces]), whole.boxes_xyxy)


def test_a_live_tube_that_never_ends_keeps_only_its_latest_piece():
    timeline, pieces, _ = play_live(True, 3000, 0)
    assert all(60 <= piece.end_s - piece.start_s + 0.3 < 63 for piece in pieces[:-1])
    assert len(timeline._map.frames) < 1700
    assert max(map(len, timeline._linker._trails._earlier)) <= 4
