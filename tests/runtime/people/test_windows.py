import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.people.skeleton.classifier import SkeletonWindows, stacked

STEP = st.tuples(st.lists(st.integers(0, 4), unique=True), st.integers(1, 7))


@given(st.lists(STEP, max_size=25))
def test_each_window_is_its_own_track_s_recent_poses(steps):
    windows, history, unseen = SkeletonWindows(5, 2, max_gap_ticks=3), {}, {}
    for number, (tracks, ticks) in enumerate(steps):
        history = {track: poses for track, poses in history.items() if unseen[track] <= 3}
        for track in {*history, *tracks}:
            pose = 10 * number + track if track in tracks else history[track][-1]
            history[track] = history.get(track, []) + [pose] * ticks
            unseen[track] = 0 if track in tracks else unseen[track] + ticks
        ids = np.array(tracks, np.int64)
        present = windows.push(
            ids, np.ones((len(ids), 2, 3), "f") * (10 * number + ids)[:, None, None], ticks
        )
        lengths = [len(window.poses) for window in present]
        poses = stacked(present, lengths) if tracks else []
        for track, window, length in zip(tracks, poses, lengths, strict=True):
            assert window[:length, 0, 0].tolist() == history[track][-5:]
            assert not window[length:].any()
