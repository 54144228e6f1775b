"""Nothing that is kept for a track outlives it, however many people pass."""

import pickle

import numpy as np

from actedge.runtime.bundle.settings import TrackingSettings
from actedge.runtime.linking import Linker, LinkSettings
from actedge.runtime.people.skeleton.classifier import SkeletonWindows
from actedge.runtime.people.tracking import Tracker
from actedge.runtime.results import People
from actedge.runtime.rules.zones import Occupancy


def test_state_does_not_grow_with_the_number_of_people_who_have_passed():
    tracker, windows = Tracker(TrackingSettings(), 10, 0.5), SkeletonWindows(10, 1, 10)
    linker = Linker(LinkSettings(), 10, 1, live=True)
    occupancy = Occupancy([[(0, 0), (1, 0), (1, 1)]], 1)
    scores, keypoints, sizes = np.ones(1, np.float32), np.ones((1, 17, 3), np.float32), []
    for tick in range(768):
        left = tick // 4 % 8 * 200
        boxes = np.float32([[left, 0, left + 40, 100]])
        tracks = tracker.update(boxes, scores)
        people = People(tracks, boxes, scores, keypoints, scores[:, None], ("wave",))
        windows.push(tracks, keypoints, 1)
        linker.update(people)
        occupancy.update(people, (100, 1600), tick / 10)
        if tick % 256 == 255:
            sizes.append(len(pickle.dumps((tracker, windows, linker, occupancy))))
    assert next(tracker.ids) == 192
    assert sizes[2] < sizes[1] + 64  # Less than a byte for each newcomer.
