from itertools import pairwise

import numpy as np

from benchmarks.accuracy.gestures import GESTURES, GestureScene


def test_a_scene_is_a_function_of_its_seed():
    first, again, other = (GestureScene(seed).render(3.0) for seed in (1, 1, 2))
    assert first.shape == (64, 64, 3) and first.dtype == np.uint8
    assert (first == again).all() and (first != other).any()


def test_gestures_are_apart_and_move_more_than_the_pauses_between_them():
    scene = GestureScene(3, duration_s=120)
    assert {gesture.label for gesture in scene.gestures} == set(GESTURES)

    def motion(start_s):
        frames = np.array([scene.render(start_s + step / 8) for step in range(8)], float)
        return np.abs(np.diff(frames, axis=0)).mean()

    for gesture, following in pairwise(scene.gestures):
        assert following.start_s - gesture.end_s >= 1
        assert motion(gesture.start_s) > motion(gesture.end_s)
