import logging
import threading

from actedge.runtime.outputs import status as output_stats
from actedge.runtime.outputs.status import OutputStats
from actedge.runtime.outputs.worker import QueueQuota, Worker
from support.mosquitto import wait_until


def test_a_slow_output_drops_frames_of_each_source_alike_and_no_event():
    stats, handled, gate = OutputStats("slow"), [], threading.Event()
    with Worker(stats, lambda items: (handled.extend(items), gate.wait())) as worker:
        worker.offer("first", QueueQuota("frames", 1))
        wait_until(lambda: handled)
        for index in range(100):
            worker.offer(("a", index), QueueQuota("frames", 2, "a"))
            worker.offer(("b", index), QueueQuota("frames", 2, "b"))
        worker.offer("event", QueueQuota("events", 1))
        gate.set()
    assert handled == ["first", ("a", 0), ("b", 0), ("a", 1), ("b", 1), "event"]
    assert stats.dropped == {"frames": 196}


def test_an_item_that_cannot_be_handled_does_not_hold_up_the_next():
    stats, handled = OutputStats("picky"), []
    with Worker(stats, lambda items: handled.append(1 / items[0]), retry=True) as worker:
        for item in (1, 0, 2):
            worker.offer(item, QueueQuota("events", 9))
    assert (handled, stats.dropped, stats.failures) == ([1, 0.5], {"events": 1}, 1)
    assert stats.error is None


def test_a_lasting_failure_is_logged_ever_less_often_and_without_passwords(caplog, monkeypatch):
    stats = OutputStats("mqtt")
    with caplog.at_level(logging.INFO, "actedge"), monkeypatch.context() as patch:
        for second in range(0, 86_400, 10):
            patch.setattr(output_stats.time, "monotonic", lambda now=second: now)
            stats.fail(OSError("mqtt://me:s3cret@hub is away"))
        stats.succeed()
        stats.succeed()
    assert stats.failures == 8640 and 24 < len(caplog.records) < 32
    assert caplog.text.count("works again") == 1 and "s3cret" not in caplog.text
