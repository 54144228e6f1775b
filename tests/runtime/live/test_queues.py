import time
from itertools import pairwise

import av
from hypothesis import given
from hypothesis import strategies as st

from actedge.runtime.live.address import detached
from actedge.runtime.live.capture import LiveClock
from actedge.runtime.live.queues import MOST_PACKETS, Captured, FrameQueue, Outage, PacketQueue
from actedge.runtime.video import Frame


def captured(index, age_s=0.0):
    return Captured(Frame(index, 0.0, (1, 1), None), time.monotonic() - age_s, 0.0)


def packet(is_keyframe):
    made = av.Packet(8)
    made.is_keyframe = is_keyframe
    return made


def drained(queue):
    return [received.number for received in iter(lambda: queue.get(0), None)]


def test_a_full_queue_drops_its_oldest_frames():
    queue = FrameQueue(3, max_wait_s=600)
    for index in range(10):
        queue.put(captured(index))
    assert [queue.get().frame.index for _ in range(queue.frames)] == [7, 8, 9]


def test_stale_frames_are_dropped_but_never_the_newest():
    queue = FrameQueue(16, max_wait_s=100)
    for index in range(3):
        queue.put(captured(index, age_s=200))
    assert (queue.frames, queue.get().frame.index) == (1, 2)


@given(st.lists(st.booleans()), st.integers(1, 4))
def test_the_queue_is_bounded_and_keeps_an_outage_between_connections(is_outage, bound):
    queue = FrameQueue(bound, max_wait_s=600)
    for index, outage in enumerate([*is_outage, False]):
        queue.put(Outage("gone", index, 0.0) if outage else captured(index))
        assert queue.frames <= bound
    taken = []
    while queue.frames:
        taken.append(queue.get())
    assert len(taken) <= 2 * bound
    assert any(isinstance(item, Outage) for item in taken) == any(is_outage)
    for first, second in pairwise(taken):
        if isinstance(first, Captured) and isinstance(second, Captured):
            assert second.frame.index == first.frame.index + 1


def test_a_decoder_that_falls_behind_resumes_at_a_key_frame():
    queue = PacketQueue()
    for number in range(MOST_PACKETS + 1):
        queue.put(packet(number % 30 == 0), 0.0)
    assert drained(queue) == list(range(30, MOST_PACKETS + 1))


def test_old_packets_are_dropped_up_to_a_key_frame_that_is_yet_to_come():
    queue = PacketQueue()
    for number in range(32):
        queue.put(packet(number % 30 == 0), number / 10)
    assert drained(queue) == [30, 31]


@given(st.lists(st.tuples(st.floats(0, 3), st.none() | st.floats(-1e6, 1e6)), max_size=50))
def test_live_times_rise_and_stay_near_the_clock_whatever_the_stamps(frames):
    clock, now_s, times = LiveClock(100.0), 100.0, []
    for waited_s, stamp_s in frames:
        now_s += waited_s
        times.append(clock.time_of(now_s, stamp_s))
        assert abs(times[-1] - (now_s - 100)) <= 0.51
    assert all(later > earlier for earlier, later in pairwise(times))


def test_live_times_keep_the_cameras_spacing_through_jitter():
    clock = LiveClock(0.0)
    arrivals = [1.0, 1.25, 1.26, 1.3, 1.6]
    times = [clock.time_of(arrived_s, 7 + n / 10) for n, arrived_s in enumerate(arrivals)]
    assert [round(time_s, 6) for time_s in times] == [1.0, 1.1, 1.2, 1.3, 1.4]


def test_a_detached_packet_has_its_own_bytes():
    original = packet(True)
    memoryview(original)[:] = b"12345678"
    original.pts = 5
    copy = detached(original)
    memoryview(original)[:] = bytes(8)
    assert (bytes(copy), copy.pts, copy.is_keyframe) == (b"12345678", 5, True)
