from dataclasses import dataclass
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest

from actedge.runtime import ActedgeError
from actedge.runtime.bundle.settings import TrackingSettings
from actedge.runtime.streams.reader import LookAhead, Preprocessor, Reader
from actedge.runtime.video import Frame


@dataclass
class Numbered:
    """Frames whose pixel is their number. An exception among the times is raised in its turn."""

    times_s: object
    read: int = 0

    def __iter__(self):
        for index, time_s in enumerate(self.times_s):
            if isinstance(time_s, Exception):
                raise time_s
            self.read += 1
            yield Frame(index, time_s, (1, 1), np.full((1, 1, 3), index))


@pytest.fixture
def ahead(request):
    def open_reader(source, ticks=3):
        image_ops = SimpleNamespace(
            picture=lambda frame: frame.image, prepare=lambda image: f"frame {image[0, 0, 0]}"
        )
        tracking = TrackingSettings(reset_gap_s=5)
        manifest = SimpleNamespace(rate_hz=1, tracking=tracking, tracks_people=True, analyses={})
        reader = LookAhead(Reader(source, Preprocessor(manifest, image_ops)), ticks, "clip")
        request.addfinalizer(reader.close)
        return reader

    return open_reader


def test_frames_come_in_order_and_see_neither_past_a_gap_nor_frames_without_a_tick(ahead):
    reader = ahead(Numbered([0, 1, 1.1, 3, 4, 20, 21]))
    seen = [(a.frame.index, a.future_frames, reader.at_end()) for a in iter(reader.take, None)]
    assert seen == [
        (0, [("frame 1", 1), ("frame 3", 2)], False),
        (1, [("frame 3", 2), ("frame 4", 1)], False),
        (2, None, False),
        (3, [("frame 4", 1)], False),
        (4, [], False),
        (5, [("frame 6", 1)], False),
        (6, [], True),
    ]


def test_an_endless_source_is_read_only_so_far_ahead(ahead):
    source = Numbered(count())
    for taken, _ in enumerate(islice(iter(ahead(source, 35).take, None), 200), 1):
        assert 35 <= source.read - taken <= 40


def test_the_frames_before_a_fault_are_given_first(ahead):
    reader = ahead(Numbered([0, 1, ActedgeError("damaged")]))
    assert [reader.take().frame.index for _ in range(2)] == [0, 1]
    assert not reader.at_end()
    with pytest.raises(ActedgeError, match="damaged"):
        reader.take()


def test_a_source_too_fast_to_hold_is_refused(ahead):
    with pytest.raises(ActedgeError, match=r"clip has over 1024 frames .* --past-only"):
        ahead(Numbered(index / 1000 for index in count())).take()
