import resource
from contextlib import contextmanager

import numpy as np
import pytest

from actedge.runtime.results import FrameResult, People
from actedge.runtime.video import Frame


@pytest.fixture
def make_people():
    def make(actions=((0.9, 0.001, 0.2),), labels=("walk", "sit", "wave"), box=(10, 40, 70, 90)):
        count = len(actions)
        keypoints = np.linspace((20.126, 50, 0.9), (60, 80, 0.9), 17, dtype=np.float32)
        return People(
            np.arange(count) + 3,
            np.tile(np.float32(box), (count, 1)),
            np.full(count, 0.8, np.float32),
            np.tile(keypoints, (count, 1, 1)),
            np.float32(actions).reshape(count, len(labels)),
            labels,
        )

    return make


@pytest.fixture
def make_result(make_people):
    def make(frame=0, time_s=0.0, source="a.mp4", people=None, grey=None, **fields):
        size_hw = (97, 129)
        if grey is not None:
            fields["picture"] = Frame(
                frame, time_s, size_hw, np.full((*size_hw, 3), grey, np.uint8)
            )
        people = make_people() if people is None else people
        return FrameResult(source, frame, time_s, size_hw, people, **fields)

    return make


@pytest.fixture
def make_notice(make_result, make_people):
    def make(*events, source="a.mp4", time_s=0.0, **fields):
        nobody = make_people(actions=())
        return make_result(0, time_s, source, nobody, events=[*events], is_frame=False, **fields)

    return make


@pytest.fixture
def full_disk():
    """Inside its block, no file can grow past `size`: the system cuts a write short, then fails."""

    @contextmanager
    def limit(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limit
